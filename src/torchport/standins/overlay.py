"""Laying a stand-in over an installed package that has no kernels for this machine, such as xformers 0.0.36.

The package's own modules still run, so whatever worked without torchport and is not in the stand-in still does.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from torchport.catalog.overlaid import OVERLAID_IMPORTS
from torchport.core.imports import find_after
from torchport.core.runtime import Runtime
from torchport.standins.contents import names_of, other_name, record_of


class Overlay:
    """An early `sys.meta_path` entry."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._overlaid: dict[str, bool] = {}  # by top-level package

    def install(self) -> None:
        self._runtime.ledger.insert(sys.meta_path, 0, self)
        for top in OVERLAID_IMPORTS:  # `enable` may come after the import
            if self._lacks_kernels(top, getattr(sys.modules.get(top), "__spec__", None)):
                for name in filter(sys.modules.__contains__, record_of(top)[1].stand_in):
                    self.lay_over(sys.modules[name])

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top not in OVERLAID_IMPORTS or name not in record_of(top)[1].stand_in or self not in sys.meta_path:
            return None
        if name != top and not self._overlaid.get(top):
            return None
        spec = find_after(self, name, path, target)
        if name == top and not self._lacks_kernels(top, spec):
            return spec
        spec = spec or ModuleSpec(name, None, is_package=True)
        spec.loader = _Loader(self, spec.loader)  # type: ignore[assignment]
        return spec

    def lay_over(self, module: ModuleType) -> None:
        for name, value in names_of(module.__name__).items():
            if name != "__version__" or name not in vars(module):
                self._runtime.ledger.set(module, name, value)

    def forget_on_disable(self, name: str) -> None:
        self._runtime.ledger.defer(lambda: sys.modules.pop(name, None))

    def _lacks_kernels(self, top: str, spec: ModuleSpec | None) -> bool:
        if spec is None or not spec.has_location or spec.origin is None:
            return False
        if top not in self._overlaid:
            from torchport.standins.installed import examine

            installed, events = examine(top, spec.origin), self._runtime.events
            uses_metal = installed.has_metal and self._runtime.device.type == "mps"
            self._overlaid[top] = bool(installed.version) and not uses_metal
            if uses_metal:  # it will check that its tensors are on mps
                self._runtime.truthful.add(top)
                events.substitution(f"the device that {top} sees", "the real device", "same", "steered-library").hit()
            elif installed.version:
                what = f"the kernels of the installed {top} {installed.version}"
                events.substitution(what, "its stand-in", "slower", "stand-in").hit()
        return self._overlaid[top]


class _Loader:
    def __init__(self, overlay: Overlay, loader: Any) -> None:
        self._overlay, self._loader = overlay, loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a plain module, so an extension's own code does not run."""

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        if not self._ran(module):
            vars(module).setdefault("__path__", [])
            module.__getattr__ = functools.partial(_attribute, module.__name__)
            self._overlay.forget_on_disable(module.__name__)
        self._overlay.lay_over(module)

    def _ran(self, module: ModuleType) -> bool:
        if not hasattr(self._loader, "path") or not self._loader.path.endswith((".py", ".pyc")):
            return False
        try:
            self._loader.exec_module(module)
        except Exception:  # in any way at all: its extension is absent, or was built for another torch
            return False
        return True


def _attribute(module: str, name: str) -> object:
    full_name = f"{module}.{name}"
    return (
        importlib.import_module(full_name) if full_name in record_of(module)[1].stand_in else other_name(module, name)
    )
