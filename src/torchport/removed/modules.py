"""A late entry of `sys.meta_path` that supplies removed modules to imports that cannot do without them."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from torchport.core.callers import package_of
from torchport.core.errors import not_portable
from torchport.core.imports import importer_of
from torchport.removed.callers import asking_frame, is_importing_name
from torchport.removed.records import Names, Process, count_use, resolve

_NEXT_STEPS = {"pkg_resources": "Use importlib.metadata, or install the real one: pip install 'setuptools<81'."}


def install(process: Process, modules: Names) -> None:
    finder = _Finder(process, modules)
    process.ledger.insert(sys.meta_path, len(sys.meta_path), finder)
    process.ledger.defer(finder.withdraw)


class _Finder:
    def __init__(self, process: Process, records: Names) -> None:
        self._events, self._records = process.events, records
        self._modules: dict[str, ModuleType] = {}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._records:
            return None
        from torchport.core.optional_imports import IMPORT_ERRORS, is_guarded

        importer, _ = importer_of(sys._getframe(1))
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        if importer is None or any(each.find_spec(name, path) for each in later if hasattr(each, "find_spec")):
            return None
        if package_of(importer) != "torchport" and is_guarded(importer, IMPORT_ERRORS):
            return None
        spec = ModuleSpec(name, self)  # type: ignore[arg-type]
        # The spec is dropped as the import ends. Left in `sys.modules`, the module would be found by later probes.
        weakref.finalize(spec, self._hide, name).atexit = False
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        if spec.name not in self._modules:
            module = self._modules[spec.name] = ModuleType(spec.name, f"torchport's version of {spec.name}.")
            vars(module)["__getattr__"] = functools.partial(self._attribute, spec.name)
        return self._modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = ModuleSpec(module.__name__, None, origin="torchport")

    def withdraw(self) -> None:
        for name, module in self._modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
            parent, _, child = name.rpartition(".")
            if parent in sys.modules and vars(sys.modules[parent]).get(child) is module:
                delattr(sys.modules[parent], child)

    def _hide(self, name: str) -> None:
        is_ours = name in self._modules and sys.modules.get(name) is self._modules[name]
        if is_ours and threading.current_thread() is threading.main_thread():  # workers may import side by side
            del sys.modules[name]

    def _attribute(self, module: str, name: str) -> Any:
        sources = self._records[module]
        if name == "__all__":
            names = vars(resolve(sources["*"])) if "*" in sources else sources
            return [each for each in names if not each.startswith("_")]
        if name.startswith("__"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        if "*" in sources:
            value = resolve(f"{sources['*']}:{name}")
            count_use(self._events, module, sources["*"])
            return value
        if name not in sources:
            problem = f"{module} has been removed, and torchport's version of it does not cover {name}"
            error = not_portable(problem, _NEXT_STEPS.get(module, "Replace that name in the program."))
            # `from module import name` would replace an AttributeError, and its advice, with an error of its own.
            raise (ImportError if is_importing_name(asking_frame()) else AttributeError)(*error.args)
        count_use(self._events, f"{module}.{name}", sources[name])
        return resolve(sources[name])
