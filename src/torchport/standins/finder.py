"""The last entry of `sys.meta_path`: it answers imports that nothing else can, and stays invisible to probes."""

from __future__ import annotations

import functools
import importlib
import sys
import threading
import weakref
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from torchport.core.callers import package_of
from torchport.core.errors import NotPortableError, not_portable
from torchport.core.imports import importer_of
from torchport.core.runtime import Runtime
from torchport.standins.catalog import ADVICE, CATALOG, UNPORTABLE


class UncoveredImportError(NotPortableError, ImportError):
    """An import that no stand-in can satisfy."""


class UncoveredNameError(NotPortableError, AttributeError):
    """A name that a stand-in lacks."""


def install(runtime: Runtime) -> None:
    finder = StandInFinder()
    runtime.ledger.insert(sys.meta_path, len(sys.meta_path), finder)
    runtime.ledger.defer(finder.withdraw)


class StandInFinder:
    def __init__(self) -> None:
        self._modules: dict[str, ModuleType] = {}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        package, _, submodule = name.partition(".")
        if package not in ADVICE and package not in UNPORTABLE and package != "triton":
            return None
        if submodule and not self._supplied(package):
            return None  # a part that the real package lacks
        importer, depth = importer_of(sys._getframe(1))
        if importer is None or self._a_later_finder_has(name, path):
            return None
        try:
            self._check(name, importer)
        except ImportError:
            self._hide()
            raise
        spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if depth == 1:
            # The import system drops the spec as the import ends. A module left in `sys.modules` after that would be
            # found by every later probe, without our being asked.
            weakref.finalize(spec, self._hide).atexit = False
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = ModuleSpec(module.__name__, None, origin="torchport stand-in", is_package=True)

    def withdraw(self) -> None:
        for name in list(self._modules):
            if self._supplied(name):
                del sys.modules[name]

    def _hide(self) -> None:
        if threading.current_thread() is threading.main_thread():  # workers may be importing side by side
            self.withdraw()

    def _supplied(self, name: str) -> bool:
        return name in self._modules and sys.modules.get(name) is self._modules[name]

    def _a_later_finder_has(self, name: str, path: Sequence[str] | None) -> bool:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        return any(finder.find_spec(name, path) for finder in later if hasattr(finder, "find_spec"))

    def _check(self, name: str, importer: FrameType) -> None:
        from torchport.core.optional_imports import IMPORT_ERRORS, is_guarded

        package = name.partition(".")[0]
        if package_of(importer) == "torch" or is_guarded(importer, IMPORT_ERRORS):
            note = "torchport does not supply it to an import that has a fallback"
            raise ModuleNotFoundError(f"No module named {package!r} ({note})", name=package)
        if package in UNPORTABLE:
            error = not_portable(
                f"{package} runs only on an NVIDIA GPU", "Rewrite that part with torch or NumPy, or make it optional."
            )
            raise UncoveredImportError(*error.args)
        if package in ADVICE and name not in CATALOG:
            raise UncoveredImportError(*_uncovered(name).args)

    def _module(self, name: str) -> ModuleType:
        if name not in self._modules:
            module = ModuleType(name, f"torchport's stand-in for {name}.")
            vars(module).update(__path__=[], __getattr__=functools.partial(self._attribute, name))
            for source in CATALOG.get(name, ()):
                file, _, chosen = source.partition(":")
                home = importlib.import_module(f"torchport.standins.{file}")
                vars(module).update({each: getattr(home, each) for each in chosen.split() or home.__all__})
            self._modules[name] = module
        return self._modules[name]

    def _attribute(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        if full_name in CATALOG:
            return self._module(full_name)
        if module.partition(".")[0] == "triton":
            from torchport.kernels.triton import definitions

            return definitions.attribute(module, name)
        if name.startswith("__"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        raise UncoveredNameError(*_uncovered(full_name).args)


def _uncovered(name: str) -> NotPortableError:
    package = name.partition(".")[0]
    return not_portable(f"{package} needs CUDA, and its stand-in does not cover {name}", ADVICE[package])
