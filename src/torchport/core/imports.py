"""Acting on a module as soon as it has been imported, without importing it ourselves, and finding who imports."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from torchport.core.callers import package_of


class ImportWatcher:
    """A `sys.meta_path` entry that leaves finding and loading to the others."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Callable[[ModuleType], None]]] = {}

    def watch(self, name: str, action: Callable[[ModuleType], None]) -> None:
        """Call `action` with the module: now if it is there, and after each import of it."""
        self._waiting.setdefault(name, []).append(action)
        if (module := sys.modules.get(name)) is not None:
            action(module)

    def forget(self, name: str, action: Callable[[ModuleType], None]) -> None:
        if action in self._waiting.get(name, ()):
            self._waiting[name].remove(action)

    def clear(self) -> None:
        self._waiting.clear()

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._waiting or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if (spec := finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None) is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Notifier(spec.loader, lambda: self._waiting.get(name, []))  # type: ignore[assignment]
                return spec
        return None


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


def importer_of(frame: FrameType | None) -> tuple[FrameType | None, int]:
    """The frame whose import this is (None for a mere `find_spec`), and how many imports it has under way."""
    depth = 0
    while frame is not None:
        function, package = frame.f_code.co_name, package_of(frame)
        if package in ("importlib", "_frozen_importlib"):
            if function == "find_spec":
                return None, 0
            depth += function == "_find_and_load"
        elif depth:
            return (None if function == "importorskip" or package == "pkgutil" else frame), depth
        elif function not in ("find_spec", "_ask_the_others", "<genexpr>"):  # other finders pass questions on
            return None, 0
        frame = frame.f_back
    return None, 0


def locate(path: str) -> tuple[Any, str] | None:
    """The owner and the attribute's name for "module:attribute.path", if there is such a thing."""
    module, _, attributes = path.partition(":")
    *parents, name = attributes.split(".")
    try:
        owner = importlib.import_module(module)
        for parent in parents:
            owner = getattr(owner, parent)
        getattr(owner, name)
    except (ImportError, AttributeError):
        return None
    return owner, name
