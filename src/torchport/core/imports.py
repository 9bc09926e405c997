"""Import hooks: acting on a module once the program has imported it, and supplying a module that is absent."""

from __future__ import annotations

import functools
import importlib
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from torchport.core.callers import package_of
from torchport.core.ledger import Ledger


def on_import(ledger: Ledger, name: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action` with the module: now if it is there, and after each import of it until the ledger is undone."""
    watcher = next((each for each in sys.meta_path if isinstance(each, ImportWatcher) and each.ledger is ledger), None)
    if watcher is None:
        ledger.insert(sys.meta_path, 0, watcher := ImportWatcher(ledger))
    actions = watcher.waiting.setdefault(name, [])
    ledger.insert(actions, len(actions), action)
    if (module := sys.modules.get(name)) is not None:
        action(module)


class ImportWatcher:
    """A `sys.meta_path` entry that leaves finding and loading to the others."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.waiting: dict[str, list[Callable[[ModuleType], None]]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.waiting or self not in sys.meta_path:
            return None
        spec = find_after(self, name, path, target)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Notifier(spec.loader, lambda: self.waiting.get(name, []))  # type: ignore[assignment]
        return spec


class _Notifier:
    """Stands in for a loader until the module runs; the module only ever sees the real one."""

    def __init__(self, loader: Any, actions: Callable[[], list[Callable[[ModuleType], None]]]) -> None:
        self._loader, self._actions = loader, actions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for action in list(self._actions()):
            action(sys.modules.get(module.__name__, module))


class FallbackFinder:
    """A late `sys.meta_path` entry that supplies absent modules to imports. By default, probes do not see them."""

    origin = "torchport"
    makes_packages = False

    def __init__(self) -> None:
        self._modules: dict[str, ModuleType] = {}

    def knows(self, name: str) -> bool:
        """Whether this finder has an answer for that module. Asked first, so it must be quick."""
        raise NotImplementedError

    def serves(self, name: str, importer: FrameType) -> bool:
        """Whether this importer gets the module. It may raise an ImportError instead."""
        raise NotImplementedError

    def shows(self, name: str, asker: FrameType) -> bool:
        """Whether a probe such as `find_spec` finds the module."""
        return False

    def stays(self, name: str) -> bool:
        """Whether the module is left in `sys.modules` after its import, where all code finds it."""
        return False

    def contents(self, module: str) -> dict[str, object]:
        """The names that a module starts with."""
        return {}

    def attribute(self, module: str, name: str) -> object:
        """The value of any other name."""
        raise NotImplementedError

    def install(self, ledger: Ledger) -> None:
        ledger.insert(sys.meta_path, len(sys.meta_path), self)
        ledger.defer(self._uninstall)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if not self.knows(name):
            return None
        request = _request_of(sys._getframe(1))
        if request is None or find_after(self, name, path, target):
            return None
        try:
            if not (self.shows if request.is_probe else self.serves)(name, request.frame):
                return None
        except ImportError:
            self._hide()
            raise
        finally:
            if request.finds and not request.depth and "." in name:  # its parents were imported for this question
                self._hide()
        spec = ModuleSpec(name, self, origin=self.origin, is_package=self.makes_packages)  # type: ignore[arg-type]
        # At a greater depth the import goes on to a submodule.
        if request.depth and not request.finds and (request.depth == 1 or not self.makes_packages):
            # The import system drops the spec as the import ends. A module left in `sys.modules` after that would be
            # found by every later probe, without our being asked.
            weakref.finalize(spec, self._hide).atexit = False
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self.module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = ModuleSpec(module.__name__, None, origin=self.origin, is_package=self.makes_packages)

    def module(self, name: str) -> ModuleType:
        if name not in self._modules:
            module = ModuleType(name, f"torchport's version of {name}.")
            vars(module).update(self.contents(name), __getattr__=functools.partial(self.attribute, name))
            self._modules[name] = module
        return self._modules[name]

    def is_supplied(self, name: str) -> bool:
        return name in self._modules and sys.modules.get(name) is self._modules[name]

    def _hide(self) -> None:
        if threading.current_thread() is threading.main_thread() or not self._is_imported_elsewhere():
            for name in filter(self.is_supplied, list(self._modules)):
                if not self.stays(name):
                    sys.modules.pop(name, None)

    def _is_imported_elsewhere(self) -> bool:
        """Workers may be importing side by side. Then the last one to finish hides the modules."""
        from traceback import walk_stack

        others = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
        importing = (
            frame for top in others for frame, _ in walk_stack(top) if frame.f_code.co_name == "_find_and_load"
        )
        tops = {name.partition(".")[0] for name in list(self._modules)}
        return any(frame.f_locals["name"].partition(".")[0] in tops for frame in importing)

    def _uninstall(self) -> None:
        for name, module in self._modules.items():
            if self.is_supplied(name):
                del sys.modules[name]
            parent, _, child = name.rpartition(".")
            if getattr(sys.modules.get(parent), "__dict__", {}).get(child) is module:
                delattr(sys.modules[parent], child)


def find_after(finder: Any, name: str, path: Sequence[str] | None, target: Any) -> ModuleSpec | None:
    """What the later entries of `sys.meta_path` find."""
    later = sys.meta_path[sys.meta_path.index(finder) + 1 :]
    specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
    return next(filter(None, specs), None)


class _Request(NamedTuple):
    frame: FrameType  # the code that imports the module, or asks about it
    depth: int  # how many imports that has under way
    finds: bool  # it called `find_spec`, which imports only the parents

    @property
    def is_probe(self) -> bool:
        helper = self.frame.f_code.co_name == "importorskip" or package_of(self.frame) == "pkgutil"
        return self.finds or helper or not self.depth


def _request_of(frame: FrameType | None) -> _Request | None:
    depth, finds = 0, False
    while frame is not None:
        function, package = frame.f_code.co_name, package_of(frame)
        if package in ("importlib", "_frozen_importlib"):
            finds |= function == "find_spec"
            depth += function == "_find_and_load"
        # Finders ask each other.
        elif depth or finds or (package != "torchport" and function not in ("find_spec", "<genexpr>")):
            return _Request(frame, depth, finds)
        frame = frame.f_back
    return None


def resolve(path: str, package: str | None = None) -> Any:
    """The present value of "module" or "module:attribute.path". A module that starts with a dot is in `package`."""
    module, _, attributes = path.partition(":")
    return functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module, package))


def locate(path: str) -> tuple[Any, str] | None:
    """The owner and the attribute's name for "module:attribute.path", if there is such a thing."""
    module, _, attributes = path.partition(":")
    parents, _, name = attributes.rpartition(".")
    try:
        getattr(owner := resolve(f"{module}:{parents}"), name)
    except (ImportError, AttributeError):
        return None
    return owner, name
