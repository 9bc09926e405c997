"""One checked call from start to end: run it, judge it, explain what is wrong, and heal it."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchport.compat.private_names import DisableTorchFunction, _current_graph_task_id, _DisableTorchDispatch
from torchport.compat.schemas import map_tensors
from torchport.verification.checking import check, families, memory, reference, slicing
from torchport.verification.checking.calls import Call
from torchport.verification.checking.check import Check, require_dense, size_of
from torchport.verification.checking.history import History
from torchport.verification.checking.random_ops import keeping_streams
from torchport.verification.checking.reference import UncheckableError
from torchport.verification.checking.verdicts import Problem, Verdict
from torchport.verification.explaining.findings import Findings
from torchport.verification.explaining.narrowing import Narrowing
from torchport.verification.explaining.progress import Progress
from torchport.verification.explaining.saved_arguments import sample_of
from torchport.verification.healing import cures
from torchport.verification.healing.healer import Healer, find_cure
from torchport.verification.healing.store import Cure
from torchport.verification.watching.coverage import Coverage
from torchport.verification.watching.sites import Site, Sites

CAPTURING = "a CUDA graph was being captured"


def is_capturing(device: torch.device) -> bool:
    """Reading a value back would spoil the capture."""
    return device.type == "cuda" and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def reason_for(error: Exception) -> str:
    if isinstance(error, UncheckableError):
        return str(error)
    return f"the check itself failed ({type(error).__name__}: {str(error)[:80].partition(chr(10))[0]})"


class PendingCheck:
    """A check in progress. It is of the whole call, or of parts that stand for it."""

    def __init__(self, call: Call, run: Callable[[Call], Any], site: Site | None) -> None:
        self.call: Call | None = call
        self.op, self.device, self.run = call.op, call.device, run
        self.check: Check | None = None
        self.of_result: Callable[[Any], Any] | None = None  # picks the checked part out of the result
        self.parts: list[tuple[Check, Callable[[Any], Any]]] = []  # each becomes the two above in its turn
        self.result: Any = None
        self.reason: str | None = None  # why it could not be checked
        self.site = site
        self.stream: Any = None  # of an upload in flight, if the device has several


class Inspector:
    def __init__(self, findings: Findings, sites: Sites, healer: Healer | None, progress: Progress) -> None:
        self.findings, self.sites, self.healer, self._progress = findings, sites, healer, progress
        self.start_afresh()

    def start_afresh(self) -> None:
        self.findings.clear()
        self.coverage, self._history = Coverage(), History()
        self._uploads: list[PendingCheck] = []  # in flight
        self._settling = threading.RLock()
        self._incurable: set[tuple[str, str | None, int | None]] = set()
        self._threads: set[int] = set()
        self._turns: Counter[str] = Counter()
        self.wrong_calls = 0  # that were left wrong
        self.program_seconds = 0.0  # that checked calls took by themselves, as when the device compiles a kernel

    def inspect(
        self, call: Call, run: Callable[[Call], Any] = Call.run, quick: int | None = None, site: Site | None = None
    ) -> tuple[Any, str | None]:
        """Returns the call's result, and the reason if it could not be checked.

        If a few small pieces will do, `quick` is the size in bytes that the result is expected to have.
        """
        cure = self.healer.cure_for(call) if self.healer else None
        pending = PendingCheck(call, functools.partial(self.healer.apply, cure) if self.healer and cure else run, site)
        if is_capturing(pending.device):
            self.coverage.add_unchecked(call.op.name, CAPTURING)
            return call.run(), CAPTURING
        memory.wait_for(pending.device)  # an error that the device kept for later is the program's to see
        with self._guarding(pending):
            self._prepare(pending, call, quick)
        wrong_before, started = self.wrong_calls, time.perf_counter()
        pending.result = pending.run(call)
        if run is Call.run:
            self.program_seconds += time.perf_counter() - started
        if run is not Call.run and self.wrong_calls > wrong_before:  # an op inside it has the blame
            return pending.result, None
        is_in_flight = pending.check is not None and pending.check.is_upload_in_flight and pending.of_result is None
        if pending.check is not None and is_in_flight and self._sees_every_write():
            return self._postpone(pending, pending.check), None
        self._conclude(pending)
        return pending.result, pending.reason

    def _sees_every_write(self) -> bool:
        """Between windows, the main thread could change what another has uploaded before it is judged."""
        return threading.current_thread() is threading.main_thread() or self._threads <= {0, threading.get_ident()}

    def _postpone(self, pending: PendingCheck, check: Check) -> Any:
        """Waiting now, or keeping the source alive, would hide an upload that reads its source too late."""
        result, pending.call, pending.site = pending.result, None, self.sites.here()
        check.release_sources()
        if not pending.op.writes:
            pending.result = map_tensors(torch.Tensor.detach, result)
        if pending.device.type != "mps":
            pending.stream = torch.get_device_module(pending.device.type).current_stream(pending.device)
        self._uploads.append(pending)
        return result

    def settle(self) -> None:
        """Judge the uploads in flight. Call this before the device's next op, in any thread."""
        with self._settling:
            while self._uploads:
                pending = self._uploads.pop(0)
                if is_capturing(pending.device):
                    self.coverage.add_unchecked(pending.op.name, CAPTURING)
                    continue
                if pending.stream is not None:  # a prefetcher has left it by now
                    pending.stream.synchronize()
                with DisableTorchFunction(), torch.inference_mode():
                    self._conclude(pending)

    @contextlib.contextmanager
    def _guarding(self, pending: PendingCheck) -> Iterator[None]:
        """A failure of ours costs the check, never the program."""
        try:
            with _DisableTorchDispatch():
                yield
        except Exception as error:
            pending.reason = reason_for(error)

    def _prepare(self, pending: PendingCheck, call: Call, quick: int | None) -> None:
        op, values = call.op, list(call.arguments.values())
        require_dense(values)
        if op.namespace in families.COLLECTIVE_NAMESPACES:
            raise UncheckableError("it involves other processes")
        if op.family in families.BACKEND_SPECIFIC:
            raise UncheckableError("its meaning differs between backends")
        if call.dropout and (op.family not in families.ATTENTION or "_for_mps" in op.family):
            raise UncheckableError("it applies dropout inside the kernel")
        pieces = [] if quick is None else slicing.few(call, self._next_turn(call), quick)
        if not pieces and size_of(values) > check.MAX_BYTES:
            pieces = slicing.spread(call, self._next_turn(call))
        if pieces:
            self._take(pending, pieces)
        elif call.dropout:  # the same call without its dropout stands for it
            calm = call.replace(**{call.dropout: 0.0})
            pending.check = Check(calm)
            with keeping_streams(calm):
                result = calm.run()
            pending.of_result = lambda _: result
        else:
            pending.check = Check(call, history=self._history)
        self.findings.note_scalars(call)

    def _next_turn(self, call: Call) -> int:
        self._turns[call.op.name] += 1
        return self._turns[call.op.name] - 1

    def _take(self, pending: PendingCheck, pieces: list[slicing.Piece]) -> None:
        pending.parts = [(Check(piece.call, is_piece=True), piece.of_result) for piece in pieces]
        pending.check, pending.of_result = pending.parts[0]

    def _conclude(self, pending: PendingCheck) -> None:
        memory.wait_for(pending.device)
        verdict = None
        if pending.reason is None:
            with self._guarding(pending):
                verdict = self._judge(pending)
        if verdict is None or pending.check is None:
            self.coverage.add_unchecked(pending.op.name, pending.reason or "")
            self._progress.note()
            return
        self._threads.add(threading.get_ident() if _current_graph_task_id() == -1 else 0)
        is_wrong = verdict.problem is not None and self._handle(pending, pending.check, verdict.problem)
        ratio = verdict.ratio if is_wrong or verdict.problem is None else 0.0
        self.count_check(pending.op.name, ratio, in_part=pending.of_result is not None)
        if is_wrong and self.healer and pending.call and verdict.problem and verdict.problem.kind == "missing-error":
            with _DisableTorchDispatch():  # the right result is the CPU's error
                reference.run_on_host(pending.check.host_call())

    def count_check(self, op: str, ratio: float, in_part: bool) -> None:
        self.coverage.add_check(op, ratio, in_part)
        self._progress.note()

    def _judge(self, pending: PendingCheck) -> Verdict:
        require_dense(pending.result)
        size = 0 if pending.of_result else size_of(pending.result)
        if size > check.MAX_BYTES and pending.call is not None and not pending.op.writes:
            if pieces := slicing.spread(pending.call, self._next_turn(pending.call), size):
                self._take(pending, pieces)
        elif size > slicing.most_whole_bytes():
            raise UncheckableError(f"its result is larger than {slicing.most_whole_bytes() >> 20} MiB")
        assert pending.check is not None
        if not pending.parts:
            return pending.check.judge(pending.of_result(pending.result) if pending.of_result else pending.result)
        worst = Verdict(0.0)
        for part, of_result in pending.parts:
            pending.check, pending.of_result = part, of_result
            if (verdict := part.judge(of_result(pending.result))).problem:
                return verdict
            worst = verdict if verdict.ratio > worst.ratio else worst
        return worst

    def _handle(self, pending: PendingCheck, check: Check, problem: Problem) -> bool:
        """Returns whether the problem is the device's."""
        site = pending.site or self.sites.here()
        is_hopeless = not self.healer or (pending.op.name, site.file, site.line) in self._incurable
        if is_hopeless and self.findings.count_again(pending.op.name, site, problem):
            self.wrong_calls += 1
            return True
        with _DisableTorchDispatch():
            narrowing = Narrowing(sample_of(check), problem, check.is_piece)
            if self._has_innocent_cause(pending, problem) and not narrowing.repeats:
                return False
        with _DisableTorchDispatch(), self._progress.suspecting(pending.op.name, site, pending.device, problem):
            with self._guarding(pending):
                narrowing.run()
            cure: str | None = None
            if self.healer:
                with self._guarding(pending):
                    cure = self._heal(pending, check, self.healer, narrowing)
                if cure is None:
                    self._incurable.add((pending.op.name, site.file, site.line))
            if not self.findings.count_again(pending.op.name, site, problem):
                self.findings.add(narrowing, site, pending.device, cure, healed=bool(cure) if self.healer else None)
        pending.reason = None
        self.wrong_calls += cure is None
        return True

    def _has_innocent_cause(self, pending: PendingCheck, problem: Problem) -> bool:
        """For what didn't repeat: the same seed drawn twice, or someone else writing the same memory."""
        if problem.needs_repeat or (problem.kind == "unwritten" and pending.op.is_seeded):
            return True
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        is_shared = is_distributed or len(self._threads - {0}) > 1
        return problem.kind in ("stray-write", "changed-argument", "overwritten") and is_shared

    def _heal(self, pending: PendingCheck, check: Check, healer: Healer, narrowing: Narrowing) -> str | None:
        """Give the call its right result. Returns what cured it, in words."""
        found = find_cure(narrowing)
        if found is None or (pending.call is not None and pending.call.dropout):
            return None
        if narrowing.kind == "missing-error" or (pending.of_result is not None and pending.op.writes):
            healer.learn(found, pending.device)
            # A call that was too large to copy has overwritten its input.
            return found.description if narrowing.kind == "missing-error" else None
        is_late = narrowing.real_problem.is_late  # this call can be mended, but not the earlier ones
        for cure in dict.fromkeys((found, Cure(found.op, "cpu", found.only))):
            self._redo(pending, check, cure)
            if self._judge(pending).problem is None:
                healer.learn(cure, pending.device)
                healer.count(cure)
                return None if is_late else cure.description
        return None

    def _redo(self, pending: PendingCheck, check: Check, cure: Cure) -> None:
        check.restore()
        if pending.call is not None:
            pending.result = cures.METHODS[cure.method](pending.call)
        else:  # an upload, whose result the program already holds
            memory.overwrite(pending.result, reference.run_on_host(check.host_call())[1])
