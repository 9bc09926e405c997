"""Giving the events of a finished profile the device's columns."""

from __future__ import annotations

from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.ledger import Ledger

WANTS_DEVICE = "_torchport_wants_device"  # on a profile, of either of torch's classes


def show_ops_as_device_work(ledger: Ledger) -> None:
    """In the profiles that are marked, each op's time and memory on the host are also its figures on the device."""
    from torch.autograd.profiler import profile
    from torch.profiler import profile as outer_profile

    def passing_mark(prepare: Function) -> Function:
        def prepare_trace(self: Any) -> None:
            prepare(self)
            setattr(self.profiler, WANTS_DEVICE, getattr(self, WANTS_DEVICE, False))

        return prepare_trace

    def filling(ensure: Function) -> Function:
        def ensure_events(self: Any) -> None:
            ensure(self)
            if getattr(self, WANTS_DEVICE, False) and self._function_events is not None:
                self._function_events._use_device = "cuda"
                for event in self._function_events:
                    _fill(event)

        return ensure_events

    wrap(ledger, outer_profile, "prepare_trace", passing_mark)
    wrap(ledger, profile, "_ensure_function_events", filling)


def _fill(event: Any) -> None:
    if not event.use_device:
        # A legacy event has one kernel, which covers its children, and no events on the device beside it.
        event.use_device, event.is_legacy, event.device_memory_usage = "cuda", True, event.cpu_memory_usage
        event.append_kernel(event.name, 0, _time_in_ops(event))


def _time_in_ops(event: Any) -> float:
    return event.cpu_time_total if event.name.startswith("aten::") else sum(map(_time_in_ops, event.cpu_children))
