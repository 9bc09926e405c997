"""`multiprocessing.Queue.qsize()`, which on macOS raises because a semaphore there cannot tell its value."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from torchport.activation.workers.counted_semaphore import CountedSemaphore
from torchport.compat.patching import Function, wrap
from torchport.core.callers import ModuleSet
from torchport.core.runtime import Runtime

# They never ask. A count would cost each of their queues a lock, and macOS allows a process 256 descriptors.
_UNCOUNTED = ModuleSet(("torch.utils.data", "concurrent.futures"))


def install(runtime: Runtime) -> None:
    runtime.on_import("multiprocessing.queues", lambda module: _count_queues(runtime, module))


def _count_queues(runtime: Runtime, queues: ModuleType) -> None:
    def counting(original: Function) -> Function:
        def initialize(self: Any, maxsize: int = 0, *, ctx: Any) -> None:
            original(self, maxsize, ctx=ctx)
            try:
                self._sem.get_value()
            except NotImplementedError:
                # Another library's context, such as joblib's, may have a pickler that cannot send the count.
                if type(ctx).__module__ == "multiprocessing.context" and _maker() not in _UNCOUNTED:
                    self._sem = CountedSemaphore(self._sem, self._maxsize, ctx)

        return initialize

    wrap(runtime.ledger, queues.Queue, "__init__", counting)


def _maker() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("multiprocessing.context", "multiprocessing.queues"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))
