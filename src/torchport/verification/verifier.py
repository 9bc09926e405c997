"""One verification: it sees each op, decides which calls to check, and owns what is found."""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils.data import get_worker_info

from torchport.compat.patching import wrap
from torchport.compat.private_attributes import is_tracing_tensor
from torchport.compat.private_names import OpOverload, _dispatch_key_for_device
from torchport.compat.schemas import tensors_in
from torchport.core.events import Events
from torchport.core.ledger import Ledger
from torchport.verification.checking.aliasing import is_true_view
from torchport.verification.checking.calls import Call, Op, accelerator_of, op_of
from torchport.verification.compiled.graphs import Graphs
from torchport.verification.explaining.findings import Findings
from torchport.verification.explaining.progress import Progress
from torchport.verification.healing.healer import Healer
from torchport.verification.inspector import Inspector
from torchport.verification.sampling.sampled_checks import SampledChecks
from torchport.verification.watching.budget import CALL_SECONDS
from torchport.verification.watching.coverage import Summary
from torchport.verification.watching.inside import Inside
from torchport.verification.watching.mode import Mode
from torchport.verification.watching.own_kernels import disclose_own_kernels
from torchport.verification.watching.sites import Sites

_ABOUT_FORM = (
    "dim",
    "size",
    "stride",
    "numel",
    "storage_offset",
    "is_contiguous",
)  # a subclass may answer these itself


class Verifier:
    def __init__(
        self, events: Events, progress: Progress, check_all: bool, heal: bool, real_inputs: bool | None = None
    ) -> None:
        if real_inputs is None:
            real_inputs = os.environ.get("TORCHPORT_REAL_INPUTS", "").lower() in ("1", "true", "yes", "on")
        self.findings, self._progress = Findings(real_inputs, progress.announce), progress
        self._sites = Sites()
        self._inspector = Inspector(self.findings, self._sites, Healer(events) if heal else None, progress)
        self._mode = Mode(self._dispatch)
        self._inside = Inside(self._mode)
        self._sampled = None if check_all or heal else SampledChecks(self._mode, self._inspector)
        self._graphs = Graphs(self._mode, self._inspector, self._sampled, events)
        self._ended: float | None = None
        self._is_forked_helper = False
        self._calls_seen = 0

    def start(self, ledger: Ledger) -> None:
        others = [each for each in threading.enumerate() if each is not threading.current_thread() and not each.daemon]
        if others:
            self.disclose("threads that were running before verification began")
        self._mode.follow_threads(ledger)
        self._graphs.install(ledger)
        disclose_own_kernels(ledger, self.disclose)
        if self._sampled is not None:
            self._sampled.install(ledger)
        self._mode.put_on()
        ledger.defer(self._stop)
        atexit.register(self._finish)
        wrap(ledger, os, "_exit", self._finishing_first)
        alive = weakref.WeakMethod(self._start_in_child)  # a fork handler cannot be removed
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: (start := alive()) and start())

    def disclose(self, blind_spot: str) -> None:
        self._inspector.coverage.add_blind_spot(blind_spot)

    def _stop(self) -> None:
        atexit.unregister(self._finish)
        self._mode.take_off()
        self._ended = time.monotonic()
        self._finish()

    def _finish(self) -> None:
        self._inspector.settle()
        self._inspector.coverage.is_finished = True
        self._progress.stop()

    def _finishing_first(self, exit_now: Callable[[int], NoReturn]) -> Callable[[int], NoReturn]:
        def finish_and_exit(status: int) -> NoReturn:
            try:
                self._finish()
            finally:
                exit_now(status)

        return finish_and_exit

    def _start_in_child(self) -> None:
        if self._ended is None:
            # A child forked after the device was started cannot use it: it is a data loader or the like.
            self._is_forked_helper |= self._inspector.coverage.started is not None
            self._calls_seen = 0
            self._progress.start_afresh()
            self._inspector.start_afresh()
            if self._sampled is not None:
                self._sampled.start_afresh()

    def summary(self) -> Summary:
        windows = self._sampled.windows if self._sampled else None
        coverage, unwatched = self._inspector.coverage, windows.unwatched_seconds if windows else 0.0
        summary = coverage.as_json(windows.count if windows else None, unwatched, self._ended)
        if unwatched and coverage.started is None and not self._is_forked_helper:
            summary["blind_spots"].append("any use of the device by a data loader's worker, between windows")
        if self.findings.left_out:
            summary["blind_spots"].append(
                f"{self.findings.left_out:,} further wrong results, past the limit of findings"
            )
        return summary

    def _dispatch(self, overload: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if types and self._inside.is_handing_over():
            return NotImplemented
        if self._ended is not None:  # a thread that outlived the verification
            return overload(*args, **kwargs)
        device, sampled = accelerator_of(args, kwargs), self._sampled
        if sampled is not None and self._calls_seen:
            sampled.budget.spend_watching(CALL_SECONDS)
        if not isinstance(overload, OpOverload):
            seen, result = self._calls_seen, self._inside.of_higher_order(overload, device, args, kwargs)
            if device is not None and seen == self._calls_seen:
                self._inspector.coverage.add_unchecked(
                    str(overload), "it is a higher-order op, and no op in it was seen"
                )
            return result
        op = op_of(overload)
        if op.is_composite and not types and _is_taken_apart(op, device, args):
            return self._mode.look_inside(op, device.type if device else "cpu", args, kwargs)
        if device is None:
            if sampled is not None and not self._calls_seen and (self._is_forked_helper or get_worker_info()):
                sampled.saw_call_in_loader()
            # A subclass on the host may hold tensors on the device.
            return self._inside.of_subclass(overload, types, args, kwargs) if types else overload(*args, **kwargs)
        started = time.perf_counter()
        self._sites.note_forward()
        if sampled is not None:
            sampled.budget.spend_watching(time.perf_counter() - started)
        if types:
            return self._of_subclass(op, types, args, kwargs)
        run = self._inside.of_custom_op if self._inside.can_enter(op, args, kwargs) else Call.run
        if not op.has_values:
            result = overload(*args, **kwargs) if run is Call.run else run(Call.bind(op, args, kwargs))
            if op.is_view and not is_true_view(args, result):
                return self._inspector.inspect(Call.bind(op, args, kwargs))[0]
            return result

        self._inspector.settle()
        self._inspector.coverage.note_device(device.type)
        if sampled is not None and not self._calls_seen:
            sampled.budget.start_afresh()
        self._calls_seen += 1
        if sampled is None:
            return self._inspector.inspect(Call.bind(op, args, kwargs), run)[0]
        result = sampled.run(Call.bind(op, args, kwargs), device, run)
        sampled.windows.saw_call()
        return result

    def _of_subclass(self, op: Op, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        seen, result = self._calls_seen, self._inside.of_subclass(op.overload, types, args, kwargs)
        is_about_form = op.family in _ABOUT_FORM or op.family.startswith(("sym_", "_nested_get_"))
        computes = op.has_values and not is_about_form and not any(map(is_tracing_tensor, types))
        if computes and seen == self._calls_seen:
            self._inspector.coverage.add_unchecked(op.name, "a tensor subclass computes it, and no op in it was seen")
            if self._sampled is not None:
                self._sampled.windows.saw_call()
        return result


def _is_taken_apart(op: Op, device: torch.device | None, args: tuple[Any, ...]) -> bool:
    """Whether the dispatcher would run this composite op's parts, rather than a kernel of the backend's own."""
    tensors = tensors_in(args)
    if any(each.layout != torch.strided or each.is_nested or each.is_quantized or each.is_meta for each in tensors):
        return False
    return not op.has_kernel(_dispatch_key_for_device(device.type) if device else "CPU")
