"""Each kernel as a row of the summary."""

from __future__ import annotations

import os
import threading

from torchport.core.events import Events, Grade
from torchport.kernels.cuda_cpp.engine import Engine

_DEPENDS_ON_ORDER = "its result depends on"  # as in engine/runtime/messages.h


class KernelRows:
    """The engine has totals for the process, of which these rows take what is new."""

    _newest: KernelRows | None = None

    def __init__(self, events: Events, engine: Engine) -> None:
        self._events, self._engine = events, engine
        self._process, self._launches, self._lock = os.getpid(), engine.launches(), threading.Lock()
        self._counted = {each[:3]: (each.launches, each.seconds) for each in engine.statistics()}

    @classmethod
    def of(cls, events: Events, engine: Engine) -> KernelRows:
        """The same one for all callers, or each would count the others' launches."""
        if cls._newest is None or cls._newest._events is not events:
            cls._newest = cls(events, engine)
        return cls._newest

    def update(self) -> None:
        if self._process != os.getpid():  # a forked child counts from zero
            self._process, self._launches, self._lock, self._counted = os.getpid(), 0, threading.Lock(), {}
        if (total := self._engine.launches()) == self._launches:
            return
        with self._lock:
            self._launches = total
            for kernel in self._engine.statistics():
                launches, seconds = self._counted.get(kernel[:3], (0, 0.0))
                if kernel.launches > launches:
                    what = f"the CUDA kernel {kernel.name} ({os.path.basename(kernel.file)}:{kernel.line})"
                    how = f"the CPU's cores; {kernel.check}" if kernel.check else "the CPU's cores"
                    grade: Grade = "differs" if kernel.check.startswith(_DEPENDS_ON_ORDER) else "slower"
                    row = self._events.substitution(what, how, grade, "cuda-kernel")
                    row.hit_kernel(kernel.seconds - seconds)
                    row.count += kernel.launches - launches - 1
                    self._counted[kernel[:3]] = kernel.launches, kernel.seconds
