"""What a forked process cannot do on macOS: avoiding what can be avoided, and naming the rest."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import functools
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NoReturn

from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.core.errors import not_portable
from torchport.core.imports import on_import
from torchport.core.ledger import Ledger
from torchport.core.runtime import Runtime
from torchport.ops.limits.first_use import on_first_use

SPAWN_ADVICE = (
    'Call multiprocessing.set_start_method("spawn") first thing under `if __name__ == "__main__":`, '
    "or give the DataLoader num_workers=0."
)
ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_SINGLE_THREADED = 1
# Nearly every use of the device makes a tensor or copies one.
_USES = ("empty.memory_format", "empty_strided", "copy_", "_copy_from", "_local_scalar_dense")
_VIEWS = ("as_strided", "view", "_reshape_alias")
# Set around a fork whose child probably uses the device. Refusing every op would take too long for each worker.
expects_device = ContextVar("expects_device", default=False)


def refuse_started_device(runtime: Runtime) -> None:
    """Raise as CUDA does. Metal would crash or hang: https://github.com/pytorch/pytorch/pull/178037"""
    started: list[Runtime] = []  # a fork handler cannot be removed, so it holds only this
    on_first_use(runtime, lambda: started.append(runtime))
    runtime.ledger.defer(started.clear)
    os.register_at_fork(after_in_child=lambda: _refuse_device(started.pop()) if started else None)


def _refuse_device(runtime: Runtime) -> None:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise not_portable(
            "this process was forked after the GPU had been used, so it cannot use the GPU", SPAWN_ADVICE
        )

    kernels, key = Kernels(runtime.ledger), dispatch_key(runtime.device)
    for name in registered(key):
        op = name.removeprefix("aten::")
        if op in _USES or (expects_device.get() and op not in _VIEWS):
            kernels.replace(name, key, refuse)


def prepare_system_libraries() -> Callable[[], None]:
    """Call this before a fork, and its result in the child. These libraries crash there if they use libdispatch."""
    answers = {}
    if (proxies := sys.modules.get("_scproxy")) is not None:  # urllib, and so requests, asks it for each request
        answers = {name: getattr(proxies, name)() for name in ("_get_proxies", "_get_proxy_settings")}
    set_threading = None
    with contextlib.suppress(OSError, AttributeError):  # macOS 15 adds the function
        set_threading = ctypes.CDLL(ACCELERATE).BLASSetThreading

    def in_child() -> None:
        for module in filter(None, (proxies, sys.modules.get("urllib.request"))):
            # An answer is None if the system's settings cannot be read.
            vars(module).update({name: functools.partial(copy.copy, answer) for name, answer in answers.items()})
        on_import(Ledger(), "cv2", _stop_opencv_threads)
        if set_threading is not None:  # https://github.com/skyfielders/python-skyfield/issues/1024
            set_threading(_SINGLE_THREADED)

    return in_child


def _stop_opencv_threads(cv2: ModuleType) -> None:
    """Its macOS wheels run every large operation on libdispatch: https://github.com/opencv/opencv/issues/5150"""
    if hasattr(cv2, "setNumThreads"):
        cv2.setNumThreads(0)
