"""Runs at the start of every Python process under torchport, and only waits for torch to be imported.

It may run in another environment than torchport's own, so it imports nothing but `os` and `sys` until then.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_FOLDER))
# A hook may supply these when they are absent, and a program may ask for them before it imports torch.
_SUPPLIED = ("flash_attn", "xformers", "apex", "pynvml", "triton", "cupy")


class _TorchWatcher:
    def __init__(self, hooks: list[str]) -> None:
        self.hooks = hooks

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not self.hooks or (name != "torch" and name not in _SUPPLIED):
            return None
        spec = self._ask_the_others(name, path, target)
        if name == "torch" and spec is not None:
            spec.loader = _Loader(spec.loader, self)
        elif spec is None and "torch" not in sys.modules and self._ask_the_others("torch", None, None):
            __import__("torch")
            return self._ask_the_others(name, path, target)
        return spec

    def _ask_the_others(self, name: str, path: Any, target: Any) -> Any:
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in others if hasattr(finder, "find_spec"))
        return next((spec for spec in specs if spec is not None), None)

    def run_hooks(self) -> None:
        hooks, self.hooks = self.hooks, []
        if hooks:
            _load_torchport()
            from torchport.launch.hooks import run_hooks

            run_hooks(hooks)


class _Loader:
    def __init__(self, loader: Any, watcher: _TorchWatcher) -> None:
        self._loader, self._watcher = loader, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._watcher.run_hooks()


def _load_torchport() -> None:
    """Import the torchport that started this process, whether or not this environment has one."""
    if "torchport" not in sys.modules:
        import importlib.util

        spec: Any = importlib.util.spec_from_file_location("torchport", os.path.join(_PACKAGE, "__init__.py"))
        sys.modules["torchport"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["torchport"])


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    hooks = os.environ.get("_TORCHPORT_HOOKS", "").split()
    if hooks and not any(type(finder).__name__ == "_TorchWatcher" for finder in sys.meta_path):
        watcher = _TorchWatcher(hooks)
        sys.meta_path.insert(0, watcher)
        if "torch" in sys.modules:
            watcher.run_hooks()
    this_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the one that this file hides, if any
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


if __name__ == "sitecustomize":
    _start()
