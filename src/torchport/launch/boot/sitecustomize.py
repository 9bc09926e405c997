"""Runs at the start of every Python process under torchport, and waits for torch to be imported.

Under `run` it also waits for a removed name that needs no torch, such as `np.float`, and for a library such as faiss.
It may run in another environment than torchport's own, so it imports nothing but `os` and `sys` until then.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_FOLDER))
_RUN_HOOK = "torchport.activation.child:start"
_OLDEST_PYTHON = (3, 10)


class _RemovedNames:
    """Loads the part of torchport that needs no torch, at the first sign that the program wants it."""

    def __init__(self, hooks: list[str]) -> None:
        self._run = os.environ.get("_TORCHPORT_RUN", "")
        self._waiting = bool(self._run) and _RUN_HOOK in hooks and sys.version_info >= _OLDEST_PYTHON
        self._replaced: list[tuple[Any, str, Any]] = []  # a module, a name and its own value
        self._started: Any = None

    @property
    def waiting(self) -> bool:
        return self._waiting and "torch" not in sys.modules

    def watch_numpy(self, numpy: Any) -> None:
        if self.waiting and not self._replaced and {"__getattr__", "__all__", "lib"} <= vars(numpy).keys():
            self._watch_misses(numpy)
            self._watch_misses(numpy.lib)
            # Without `__all__`, `from numpy import *` is a miss too.
            self._replaced.append((numpy, "__all__", vars(numpy).pop("__all__")))

    def _watch_misses(self, module: Any) -> None:
        look_up = vars(module).get("__getattr__")
        if look_up is None:
            return

        def __getattr__(name: str) -> Any:
            if not self._waiting or (name.startswith("_") and name != "__all__"):
                return look_up(name)
            if name not in vars(module).get("__future_scalars__", ()):  # for those numpy warns before it refuses
                try:
                    return look_up(name)
                except AttributeError:
                    pass
            self.start()
            return getattr(module, name)

        self._replaced.append((module, "__getattr__", look_up))
        module.__getattr__ = __getattr__

    def start(self) -> None:
        wanted = self._waiting
        self._stop_waiting()
        if wanted:
            _load_torchport()
            from torchport.activation.before_torch import BeforeTorch

            self._started = BeforeTorch(self._run)

    def stop(self) -> None:
        self._stop_waiting()
        if self._started is not None:
            self._started.stop()

    def _stop_waiting(self) -> None:
        self._waiting = False
        while self._replaced:
            module, name, value = self._replaced.pop()
            # The program may have put a `__getattr__` of its own in front of ours.
            if name not in vars(module) or getattr(vars(module)[name], "__module__", None) == __name__:
                setattr(module, name, value)


class _TorchWatcher:
    def __init__(self, hooks: list[str]) -> None:
        self.hooks = hooks
        # The hook answers these when they are absent, and a program may ask for them before it imports torch.
        self.answered = os.environ.get("_TORCHPORT_ANSWERED_IMPORTS", "").split()
        # The hook may fill these in when they are installed, so it must act before they load.
        self.overlaid = os.environ.get("_TORCHPORT_OVERLAID_IMPORTS", "").split()
        # These are patched without torch, whose import is slow and brings a second OpenMP runtime.
        self.patched = os.environ.get("_TORCHPORT_PATCHED_IMPORTS", "").split()
        self.removed_names = _RemovedNames(hooks)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if (name in ("numpy", "pkg_resources") or name.startswith("numpy.lib.")) and self.removed_names.waiting:
            spec = self._ask_the_others(name, path, target)
            if name == "numpy" and spec is not None and hasattr(spec.loader, "exec_module"):
                spec.loader = _Loader(spec.loader, self.removed_names.watch_numpy)
            elif name != "numpy" and spec is None:
                self.removed_names.start()
                return self._ask_the_others(name, path, target)
            return spec
        if name in self.patched and self.removed_names.waiting and self._ask_the_others(name, path, target):
            self.removed_names.start()
            return self._ask(sys.meta_path, name, path, target)
        if not self.hooks or (name != "torch" and name not in self.answered):
            return None
        spec = self._ask_the_others(name, path, target)
        if name == "torch" and spec is not None:
            spec.loader = _Loader(spec.loader, lambda torch: self.run_hooks())
        elif (spec is None or name in self.overlaid) and self._import_torch():
            # Importing torch has put finders before this one, and the import system is past them.
            return self._ask(sys.meta_path, name, path, target)
        return spec

    def find_distributions(self, context: Any = None) -> tuple[()]:
        """`importlib.metadata` goes on to the finders that the hook appends."""
        name = str(getattr(context, "name", None)).lower().replace("-", "_")
        if self.hooks and name in self.answered and not self._ask_the_others(name, None, None):
            self._import_torch()
        return ()

    def _import_torch(self) -> bool:
        return "torch" not in sys.modules and bool(self._ask_the_others("torch", None, None) and __import__("torch"))

    def _ask_the_others(self, name: str, path: Any, target: Any) -> Any:
        return self._ask(sys.meta_path[sys.meta_path.index(self) + 1 :], name, path, target)

    def _ask(self, finders: list[Any], name: str, path: Any, target: Any) -> Any:
        others = [finder for finder in finders if finder is not self]
        specs = (finder.find_spec(name, path, target) for finder in others if hasattr(finder, "find_spec"))
        return next((spec for spec in specs if spec is not None), None)

    def run_hooks(self) -> None:
        hooks, self.hooks = self.hooks, []
        if hooks:
            self.removed_names.stop()
            _load_torchport()
            from torchport.launch.hooks import run_hooks

            run_hooks(hooks)


class _Loader:
    def __init__(self, loader: Any, then: Callable[[Any], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)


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
        elif "LOCAL_RANK" in os.environ and any(word.startswith("--local-rank=") for word in getattr(sys, "argv", ())):
            watcher.removed_names.start()
    this_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the one that this file hides, if any
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


if __name__ == "sitecustomize":
    __name__ = "torchport.launch.boot.sitecustomize"  # frames are told from the program's by their module's name
    _start()
