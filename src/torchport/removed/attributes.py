"""Answering for the removed names of a module or a class. Only a lookup that would have failed comes here."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torchport.removed.callers import asking_frame, is_probing, names_wanted_from_star
from torchport.removed.records import Names, Process, count_use, resolve

_STAR_IMPORTED = ("numpy", "torch.jit")  # the modules whose `import *` gave the removed names
_NEVER_STAR_IMPORTED = {"long", "unicode"}  # code that also runs on Python 2 tests for these


def install(process: Process, names: Names) -> None:
    for owner, sources in names.items():
        module, _, class_name = owner.partition(":")
        restore = functools.partial(_restore_in_class, class_name) if class_name else restore_in_module
        process.on_import(module, functools.partial(restore, process, sources))


def restore_in_module(process: Process, sources: dict[str, str], module: ModuleType) -> None:
    sources = {name: source for name, source in sources.items() if name not in vars(module)}
    if not sources:
        return

    def refuse(name: str) -> Any:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    look_up: Callable[[str], Any] = vars(module).get("__getattr__", refuse)

    @functools.cache
    def is_gone(name: str) -> bool:
        if look_up is refuse:
            return True
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # numpy warns about `np.object` before it refuses
            try:
                look_up(name)
            except AttributeError:
                return True
        return False

    def __getattr__(name: str) -> Any:
        if name not in sources or is_probing(asking_frame()) or not is_gone(name):
            return look_up(name)
        value = resolve(sources[name])
        if sources[name] != f"{module.__name__}.{name}":  # a removed module counts the names taken from it
            count_use(process.events, f"{module.__name__}.{name}", sources[name])
        return value

    process.ledger.set(module, "__getattr__", __getattr__)
    if module.__name__ in _STAR_IMPORTED and "__all__" in vars(module):
        exports = _Exports(module.__all__)
        exports.removed = sources.keys() - _NEVER_STAR_IMPORTED
        process.ledger.set(module, "__all__", exports)


class _Exports(list[str]):
    """An `__all__` that is longer for an `import *` in code that needs removed names.

    Giving them to every importer would hide its own, such as a `product` from itertools.
    """

    removed: set[str]

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, int) or index < len(self):
            return super().__getitem__(index)
        frame = asking_frame()
        missing = sorted(self.removed & names_wanted_from_star(frame))
        if not missing:
            raise IndexError("list index out of range")
        return missing[0]  # the import stores each name before it asks for the next


def _restore_in_class(class_name: str, process: Process, sources: dict[str, str], module: ModuleType) -> None:
    owner = getattr(module, class_name, None)
    for name, source in sources.items():
        if owner is not None and not hasattr(owner, name):
            process.ledger.set(owner, name, _Member(process, f"{class_name}.{name}", source))


class _Member:
    """A class attribute that is looked up when it is used, and that probes do not see."""

    def __init__(self, process: Process, name: str, source: str) -> None:
        self._events, self._name, self._source = process.events, name, source

    def __get__(self, instance: object, owner: type) -> Any:
        if is_probing(asking_frame()):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name.partition('.')[2]!r}")
        count_use(self._events, self._name, self._source)
        value = resolve(self._source)
        return value.__get__(instance, owner) if hasattr(value, "__get__") else value
