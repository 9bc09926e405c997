"""The profiler, NVTX ranges and the CUDA runtime's profiler switch."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.profiler import ProfilerActivity, record_function

from torchport.compat import profiler_events
from torchport.compat.patching import Function, replace, wrap
from torchport.compat.private_names import place
from torchport.core.errors import not_portable
from torchport.core.events import Events
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda:
        return

    @functools.cache
    def fill_device_columns() -> None:
        with redirect.runtime.feature("the profiler's CUDA columns"):
            profiler_events.show_ops_as_device_work(redirect.ledger)

    def note_host_only(profile: Any) -> None:
        if redirect.backend.is_host:  # elsewhere the host's time is only that of queueing the op
            fill_device_columns()
            setattr(profile, profiler_events.WANTS_DEVICE, True)
        redirect.events.substitution(
            "profiling CUDA activity", "host-side times of the same ops", "differs", "profiling"
        ).hit()

    def without_cuda_activity(initialize: Function) -> Function:
        def start(self: Any, *args: Any, activities: Any = None, **kwargs: Any) -> None:
            if activities is not None and ProfilerActivity.CUDA in (activities := list(activities)):
                note_host_only(self)
                others = [each for each in activities if each not in (ProfilerActivity.CUDA, ProfilerActivity.CPU)]
                activities = [ProfilerActivity.CPU, *others]
            initialize(self, *args, activities=activities, **kwargs)

        return start

    def without_cuda_device(initialize: Function) -> Function:
        def start(self: Any, *args: Any, **kwargs: Any) -> None:
            if kwargs.pop("use_cuda", False) or kwargs.get("use_device") == "cuda":
                note_host_only(self)
                kwargs.update(use_device=None, use_cpu=True)
            initialize(self, *args, **kwargs)

        return start

    def no_trace(*args: Any, **kwargs: Any) -> None:
        redirect.events.substitution("Nsight profiling", "no trace; use torch.profiler", "differs", "profiling").hit()

    runtime_library = _CudaRuntime(no_trace)
    wrap(redirect.ledger, *place("_KinetoProfile.__init__"), without_cuda_activity)
    wrap(redirect.ledger, torch.autograd.profiler.profile, "__init__", without_cuda_device)
    replace(redirect.ledger, [torch.autograd.profiler.emit_nvtx], __enter__=no_trace, __exit__=_ignore)
    redirect.ledger.set(*place("_nvtx"), _Ranges(redirect.events))
    replace(
        redirect.ledger, [torch.cuda, torch.cuda.profiler], cudart=lambda: runtime_library, check_error=_check_error
    )


def _ignore(*args: Any) -> None:
    return None


def _check_error(status: int) -> None:
    if status:
        raise torch.cuda.CudaError(status)


class _CudaRuntime:
    cudaError = SimpleNamespace(success=0)

    def __init__(self, on_start: Callable[[], None]) -> None:
        self._on_start = on_start

    def cudaProfilerStart(self) -> int:
        self._on_start()
        return 0

    def cudaProfilerStop(self) -> int:
        return 0

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("cuda"):
            raise AttributeError(name)
        raise not_portable(f"{name} calls the CUDA runtime itself", "Use the torch.cuda function for it instead.")


class _Ranges:
    """NVTX's functions. A range shows in torch.profiler under its name."""

    def __init__(self, events: Events) -> None:
        self._used = events.substitution("NVTX range", "a torch.profiler range", "same", "profiling")
        self._thread = threading.local()
        self._started: dict[int, contextlib.ExitStack] = {}
        self._numbers = itertools.count(1)

    def _open(self, message: str) -> contextlib.ExitStack:
        self._used.hit()
        opened = contextlib.ExitStack()
        opened.enter_context(record_function(message))
        return opened

    def rangePushA(self, message: str) -> int:
        nested = vars(self._thread).setdefault("nested", [])
        nested.append(self._open(message))
        return len(nested) - 1

    def rangePop(self) -> int:
        if not (nested := getattr(self._thread, "nested", None)):
            return -1
        nested.pop().close()
        return len(nested)

    def rangeStartA(self, message: str) -> int:
        self._started[number := next(self._numbers)] = self._open(message)
        return number

    def rangeEnd(self, number: int) -> None:
        self._started.pop(number, contextlib.ExitStack()).close()

    def markA(self, message: str) -> None:
        self._open(message).close()
