"""One verification: it sees each op, decides which calls to check, and owns what is found."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
import weakref
from typing import Any

import torch

from torchport.compat.private_modules import DYNAMO_UTILS
from torchport.compat.private_names import OpOverload, _dispatch_key_for_device, current
from torchport.compat.schemas import tensors_in
from torchport.core.events import Events
from torchport.core.ledger import Ledger
from torchport.verification.checking.calls import Call, Op, accelerator_of, op_of
from torchport.verification.checking.check import size_of
from torchport.verification.explaining.findings import Findings
from torchport.verification.healing.healer import Healer
from torchport.verification.inspector import Inspector
from torchport.verification.watching.coverage import Summary
from torchport.verification.watching.mode import Mode
from torchport.verification.watching.signatures import signature
from torchport.verification.watching.sites import Sites
from torchport.verification.watching.windows import Windows

MAX_SIGNATURES = 100_000
SMALL_BYTES = 2**20
SMALL_CHECKS = 3  # of a small signature: its first call often holds only zeros or ones, which hide most bugs
_DONE = SMALL_CHECKS


class Verifier:
    def __init__(self, events: Events, check_all: bool, heal: bool, real_inputs: bool | None = None) -> None:
        if real_inputs is None:
            real_inputs = os.environ.get("TORCHPORT_REAL_INPUTS", "").lower() in ("1", "true", "yes", "on")
        self.findings = Findings(real_inputs, events.add_finding)
        self._sites = Sites()
        self._inspector = Inspector(self.findings, self._sites, Healer(events) if heal else None, check_all or heal)
        self._mode = Mode(self._dispatch)
        self._windows = None if check_all or heal else Windows(self._mode, self._inspector.settle)
        self._seen: dict[int, int | str] = {}  # by signature: how often it was checked, or why it cannot be
        self._ended: float | None = None
        self._is_forked_helper = False

    def start(self, ledger: Ledger) -> None:
        others = [each for each in threading.enumerate() if each is not threading.current_thread() and not each.daemon]
        if others:
            self._inspector.coverage.blind_spots.append("threads that were running before verification began")
        self._mode.follow_threads(ledger)
        if self._windows is not None:
            self._windows.install(ledger)
        self._mode.put_on()
        ledger.defer(self._stop)
        atexit.register(self._inspector.settle)
        alive = weakref.WeakMethod(self._start_in_child)  # a fork handler cannot be removed
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: (start := alive()) and start())

    def _stop(self) -> None:
        atexit.unregister(self._inspector.settle)
        self._mode.take_off()
        self._ended = time.monotonic()
        self._inspector.settle()

    def _start_in_child(self) -> None:
        if self._ended is None:
            # A child forked after the device was started cannot use it: it is a data loader or the like.
            self._is_forked_helper = self._inspector.coverage.started is not None
            self._inspector.start_afresh()
            if self._windows is not None:
                self._windows.start_afresh()

    def summary(self) -> Summary:
        windows = self._windows
        coverage, unwatched = self._inspector.coverage, windows.unwatched_seconds if windows else 0.0
        summary = coverage.as_json(windows.count if windows else None, unwatched, self._ended)
        if DYNAMO_UTILS in sys.modules and current("counters")["stats"].get("unique_graphs"):
            summary["blind_spots"].append("kernels that torch.compile generated")
        if self.findings.left_out:
            summary["blind_spots"].append(
                f"{self.findings.left_out:,} further wrong results, past the limit of findings"
            )
        return summary

    def _dispatch(self, overload: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._ended is not None:  # a thread that outlived the verification
            return overload(*args, **kwargs)
        device, coverage = accelerator_of(args, kwargs), self._inspector.coverage
        if not isinstance(overload, OpOverload):
            if device is not None:
                coverage.add_unchecked(str(overload), "it is a higher-order op")
            return overload(*args, **kwargs)
        op = op_of(overload)
        if op.is_composite and not types and _is_taken_apart(op, device, args):
            return self._mode.look_inside(op, device.type if device else "cpu", args, kwargs)
        if device is None:
            if self._is_forked_helper and self._windows is not None:
                self._windows.saw_call()
            return overload(*args, **kwargs)
        self._sites.note_forward()
        if not op.has_values:
            return overload(*args, **kwargs)

        self._inspector.settle()
        if coverage.started is None:
            coverage.started = time.monotonic()
        coverage.devices.add(device.type)
        if types:
            coverage.add_unchecked(op.name, "a tensor subclass computes it")
            result = overload(*args, **kwargs)
        elif self._windows is None:
            return self._inspector.inspect(Call.bind(op, args, kwargs))[0]
        else:
            result = self._sample(self._windows, op, args, kwargs)
        if self._windows is not None:
            self._windows.saw_call()
        return result

    def _sample(self, windows: Windows, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        key = signature(op.overload, args, kwargs)
        seen = self._seen.get(key, 0)
        if isinstance(seen, str):
            self._inspector.coverage.add_unchecked(op.name, seen)
            return op.overload(*args, **kwargs)
        is_small = (seen < _DONE or windows.wants_spot_check) and size_of([*args, *kwargs.values()]) <= SMALL_BYTES
        if seen >= _DONE and not is_small:
            self._inspector.coverage.repeats += 1
            return op.overload(*args, **kwargs)
        if len(self._seen) >= MAX_SIGNATURES:
            self._seen.clear()
        result, reason = self._inspector.inspect(Call.bind(op, args, kwargs))
        self._seen[key] = reason or (seen + 1 if is_small and size_of(result) <= SMALL_BYTES else _DONE)
        if seen == 0:
            windows.saw_something_new()
        return result


def _is_taken_apart(op: Op, device: torch.device | None, args: tuple[Any, ...]) -> bool:
    """Whether the dispatcher would run this composite op's parts, rather than a kernel of the backend's own."""
    tensors = tensors_in(args)
    if any(each.layout != torch.strided or each.is_nested or each.is_quantized or each.is_meta for each in tensors):
        return False
    return not op.has_kernel(_dispatch_key_for_device(device.type) if device else "CPU")
