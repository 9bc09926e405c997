"""Streams and events. All work goes through the real device's one queue, in program order.

That is one of the orders that CUDA allows, so a stream only has to remember that it is current.
"""

from __future__ import annotations

import itertools
import sys
import time
from typing import Any

import torch

from torchport.compat import cuda_bindings
from torchport.compat.patching import replace
from torchport.compat.private_names import _C
from torchport.compat.proxy import proxy_class
from torchport.core.errors import not_portable
from torchport.redirect.context import Redirect
from torchport.redirect.device_api.stream_history import CurrentStream

_CYCLES_A_SECOND = 1.41e9  # an A100's clock
_DEVICE_TYPES = {"cuda": 1, "mps": 13}  # c10::DeviceType


def install(redirect: Redirect) -> None:
    event_class = _event_class(redirect)
    if redirect.emulates_mps:
        replace(redirect.ledger, [torch.mps, torch.mps.event], Event=event_class)
    stream_class = _stream_class(redirect, event_class)
    _cover_generic_classes(redirect, stream_class, event_class)

    class StreamContext:
        def __init__(self, stream: Any) -> None:
            self.stream = stream

        def __enter__(self) -> None:
            if self.stream is not None:
                self.stream.__enter__()

        def __exit__(self, *error: object) -> None:
            if self.stream is not None:
                self.stream.__exit__()

    record_stream = torch.Tensor.record_stream
    for kind in redirect.names.emulated:
        replace(
            redirect.ledger,
            [getattr(torch, kind)],
            Stream=stream_class,
            stream=lambda stream: StreamContext(stream),
            set_stream=lambda stream: stream_class.make_current(stream),
            current_stream=lambda device=None: stream_class.current(device),
            default_stream=lambda device=None: stream_class.default(device),
        )
    if redirect.emulates_cuda:
        context = proxy_class(torch.cuda.StreamContext, StreamContext, StreamContext, module="torch.cuda")
        replace(redirect.ledger, [torch.cuda.streams], Stream=stream_class)
        replace(redirect.ledger, [torch.cuda, torch.cuda.streams], Event=event_class, StreamContext=context)
        redirect.ledger.set(_C, cuda_bindings.SLEEP, lambda cycles: time.sleep(cycles / _CYCLES_A_SECOND))
    if not redirect.emulates_cuda and not redirect.runtime.translates:
        return
    # Memory is reused in queue order, so no other stream can still be reading it.
    replace(
        redirect.ledger,
        [torch.Tensor],
        record_stream=lambda self, s: None if isinstance(s, stream_class) else record_stream(self, s),
    )


def _event_class(redirect: Redirect) -> Any:
    backend = redirect.backend

    class Event:
        def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, **_: Any):
            self.enable_timing = enable_timing
            self.device: torch.device | None = None
            self._recorded_at = 0.0

        def record(self, stream: Any = None) -> None:
            self.device = getattr(stream, "device", None) or redirect.names.written_for_device()
            if self.enable_timing:
                redirect.events.substitution(
                    "timing event", "the host's clock, after waiting for the device", "slower", "timing-event"
                ).hit()
                backend.synchronize()
                self._recorded_at = time.perf_counter()

        def wait(self, stream: Any = None) -> None:
            """Later work is behind this event in the one queue already."""

        def synchronize(self) -> None:
            backend.synchronize()

        def query(self) -> bool:
            backend.synchronize()
            return True

        def elapsed_time(self, end_event: Event) -> float:
            if not (self.enable_timing and end_event.enable_timing):
                raise ValueError("Both events must be created with argument 'enable_timing=True'.")
            if self.device is None or end_event.device is None:
                raise ValueError("Both events must be recorded before calculating elapsed time.")
            return (end_event._recorded_at - self._recorded_at) * 1000

        def ipc_handle(self) -> None:
            raise not_portable("an event cannot be shared between processes here", "Use a multiprocessing.Event.")

    return Event


def _stream_class(redirect: Redirect, event_class: Any) -> Any:
    names, current, numbers = redirect.names, CurrentStream(), itertools.count(1)

    def choose_gpu_of(stream: Any) -> None:
        """As on CUDA, choosing a stream chooses its GPU."""
        if redirect.several is not None and isinstance(stream, Stream):
            names.current.set(stream.device_index)

    class Stream:
        device_type = _DEVICE_TYPES[redirect.written_for]

        def __init__(self, device: Any = None, priority: int = 0, *, stream_id: int | None = None, **_: Any) -> None:
            self.device_index = names.index_of(device, redirect.written_for)
            self.device = torch.device(redirect.written_for, self.device_index)
            self.priority = priority
            self.stream_id = self.cuda_stream = next(numbers) if stream_id is None else stream_id
            if stream_id is None:
                redirect.events.substitution(
                    "side stream", "the device's one queue, without overlap", "slower", "stream"
                ).hit()

        @classmethod
        def default(cls, device: Any = None) -> Stream:
            return cls(device, stream_id=0)

        @classmethod
        def current(cls, device: Any = None) -> Stream:
            chosen = current.get()
            is_of_that_gpu = getattr(chosen, "device_index", None) == names.index_of(device, redirect.written_for)
            return chosen if chosen and (is_of_that_gpu or redirect.several is None) else cls.default(device)

        @staticmethod
        def make_current(stream: Stream | None) -> None:
            if stream is not None:
                current.set(stream)
                choose_gpu_of(stream)

        @staticmethod
        def priority_range() -> tuple[int, int]:
            return 0, -3

        def __enter__(self) -> Stream:
            current.push(self)
            names.current.remember()
            choose_gpu_of(self)
            return self

        def __exit__(self, *error: object) -> None:
            current.pop()
            names.current.restore()

        def wait_event(self, event: Any) -> None:
            """The one queue keeps this order already."""

        def wait_stream(self, stream: Stream) -> None:
            """The one queue keeps this order already."""

        def record_event(self, event: Any = None) -> Any:
            event = event_class() if event is None else event
            event.record(self)
            return event

        def synchronize(self) -> None:
            redirect.backend.synchronize()

        def query(self) -> bool:
            self.synchronize()
            return True

        def is_capturing(self) -> bool:
            return torch.cuda.is_current_stream_capturing()

        def __eq__(self, other: object) -> bool:
            return isinstance(other, Stream) and (other.device, other.stream_id) == (self.device, self.stream_id)

        def __hash__(self) -> int:
            return hash(self.stream_id)

        def __repr__(self) -> str:
            return f"<torch.cuda.Stream device={self.device} cuda_stream={self.stream_id:#x}>"

    return Stream


def _cover_generic_classes(redirect: Redirect, stream_class: Any, event_class: Any) -> None:
    """`torch.Stream("cuda")` and `torch.Event("cuda")`."""
    names, sees_real_device = redirect.names, redirect.runtime.sees_real_device

    def is_emulated(device: Any) -> bool:
        if device is None:
            return redirect.runtime.translates and not sees_real_device(sys._getframe(3))
        return names[device] is not None

    def make_stream(device: Any = None, *args: Any, **kwargs: Any) -> Any:
        return (
            stream_class(device, **kwargs) if not args and "stream_id" not in kwargs and is_emulated(device) else None
        )

    def make_event(device: Any = None, **kwargs: Any) -> Any:
        return event_class(**kwargs) if is_emulated(device) else None

    redirect.ledger.set(torch, "Stream", proxy_class(torch.Stream, make_stream, stream_class))
    redirect.ledger.set(torch, "Event", proxy_class(torch.Event, make_event, event_class))
