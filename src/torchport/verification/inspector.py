"""One checked call from start to end: run it, judge it, explain what is wrong, and heal it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchport.compat.private_names import DisableTorchFunction, _current_graph_task_id, _DisableTorchDispatch
from torchport.verification.checking import check, families, memory, reference, slicing
from torchport.verification.checking.calls import Call, map_leaves
from torchport.verification.checking.check import Check, require_dense, size_of
from torchport.verification.checking.random_ops import keeping_streams
from torchport.verification.checking.reference import UncheckableError
from torchport.verification.checking.verdicts import Problem, Verdict
from torchport.verification.explaining.findings import Findings
from torchport.verification.explaining.narrowing import Narrowing
from torchport.verification.explaining.saved_arguments import sample_of
from torchport.verification.healing import cures
from torchport.verification.healing.healer import Healer, find_remedy
from torchport.verification.healing.store import Cure
from torchport.verification.watching.coverage import Coverage
from torchport.verification.watching.sites import Site, Sites


class PendingCheck:
    """A check in progress. It is of the whole call, or of a part that stands for it."""

    def __init__(self, call: Call, run: Callable[[Call], Any]) -> None:
        self.call: Call | None = call
        self.op, self.device, self.run = call.op, call.device, run
        self.check: Check | None = None
        self.of_result: Callable[[Any], Any] | None = None  # picks the checked part out of the result
        self.result: Any = None
        self.reason: str | None = None  # why it could not be checked
        self.site: Site | None = None


class Inspector:
    def __init__(self, findings: Findings, sites: Sites, healer: Healer | None, checks_all: bool) -> None:
        self._checks_all = checks_all
        self.findings, self.sites, self.healer = findings, sites, healer
        self.start_afresh()

    def start_afresh(self) -> None:
        self.findings.clear()
        self.coverage = Coverage()
        self._uploads = threading.local()
        self._incurable: set[tuple[str, str | None, int | None]] = set()
        self._threads: set[int] = set()
        self._turns: Counter[str] = Counter()

    def inspect(self, call: Call) -> tuple[Any, str | None]:
        """Returns the call's result, and the reason if it could not be checked."""
        remedy = self.healer.remedy_for(call) if self.healer else None
        trial = PendingCheck(call, functools.partial(self.healer.apply, remedy) if self.healer and remedy else Call.run)
        if trial.device.type == "cuda" and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            self.coverage.add_unchecked(call.op.name, reason := "a CUDA graph was being captured")
            return call.run(), reason
        memory.wait_for(trial.device)  # an error that the device kept for later is the program's to see
        with self._guarding(trial):
            self._prepare(trial, call)
        trial.result = trial.run(call)
        if trial.check is not None and trial.check.is_upload_in_flight and trial.of_result is None:
            return self._postpone(trial, trial.check), None
        self._conclude(trial)
        return trial.result, trial.reason

    def _postpone(self, trial: PendingCheck, check: Check) -> Any:
        """Waiting now, or keeping the source alive, would hide an upload that reads its source too late."""
        result, trial.call, trial.site = trial.result, None, self.sites.here()
        check.release_sources()
        if not trial.op.writes:
            trial.result = map_leaves(torch.Tensor.detach, result)
        self._uploads.pending = trial
        return result

    def settle(self) -> None:
        """Judge this thread's upload in flight, if it has one. Call this before the device's next op."""
        if (trial := getattr(self._uploads, "pending", None)) is not None:
            self._uploads.pending = None
            with DisableTorchFunction(), torch.inference_mode():
                self._conclude(trial)

    @contextlib.contextmanager
    def _guarding(self, trial: PendingCheck) -> Iterator[None]:
        """A failure of ours costs the check, never the program."""
        try:
            with _DisableTorchDispatch():
                yield
        except UncheckableError as error:
            trial.reason = str(error)
        except Exception as error:
            trial.reason = f"the check itself failed ({type(error).__name__}: {str(error)[:80].partition(chr(10))[0]})"

    def _prepare(self, trial: PendingCheck, call: Call) -> None:
        op, values = call.op, list(call.arguments.values())
        require_dense(values)
        if op.namespace in families.COLLECTIVE_NAMESPACES:
            raise UncheckableError("it involves other processes")
        if op.family in families.BACKEND_SPECIFIC:
            raise UncheckableError("its meaning differs between backends")
        if call.dropout and (op.family not in families.ATTENTION or "_for_mps" in op.family):
            raise UncheckableError("it applies dropout inside the kernel")
        if size_of(values) > check.MAX_BYTES:
            self._take_piece(trial, call)
        elif call.dropout:  # the same call without its dropout stands for it
            calm = call.replace(**{call.dropout: 0.0})
            trial.check = Check(calm)
            with keeping_streams(calm):
                result = calm.run()
            trial.of_result = lambda _: result
        else:
            trial.check = Check(call)
        self.findings.note_scalars(call)

    def _take_piece(self, trial: PendingCheck, call: Call, result_bytes: int = 0) -> None:
        turn, trial.check = self._turns[call.op.name], None
        self._turns[call.op.name] += 1
        # Under sampling, each call that comes here is a new kind, and its end is the likeliest to be wrong.
        piece = slicing.choose(call, turn if self._checks_all else 0, result_bytes)
        trial.check, trial.of_result = Check(piece.call, is_piece=True), piece.of_result

    def _conclude(self, trial: PendingCheck) -> None:
        memory.wait_for(trial.device)
        verdict = None
        if trial.reason is None:
            with self._guarding(trial):
                verdict = self._judge(trial)
        if verdict is None or trial.check is None:
            self.coverage.add_unchecked(trial.op.name, trial.reason or "")
            return
        self._threads.add(threading.get_ident() if _current_graph_task_id() == -1 else 0)
        is_wrong = verdict.problem is not None and self._handle(trial, trial.check, verdict.problem)
        ratio = verdict.ratio if is_wrong or verdict.problem is None else 0.0
        self.coverage.add_check(trial.op.name, ratio, in_part=trial.of_result is not None)
        if is_wrong and self.healer and trial.call and verdict.problem and verdict.problem.kind == "missing-error":
            with _DisableTorchDispatch():  # the right result is the CPU's error
                reference.run_on_host(trial.check.host_call())

    def _judge(self, trial: PendingCheck) -> Verdict:
        require_dense(trial.result)
        size = 0 if trial.of_result else size_of(trial.result)
        if size > check.MAX_BYTES and trial.call is not None and not trial.op.writes:
            self._take_piece(trial, trial.call, size)
        elif size > check.MAX_BYTES:
            raise UncheckableError(f"its result is larger than {check.MAX_BYTES >> 20} MiB")
        assert trial.check is not None
        return trial.check.judge(trial.of_result(trial.result) if trial.of_result else trial.result)

    def _handle(self, trial: PendingCheck, check: Check, problem: Problem) -> bool:
        """Returns whether the problem is the device's."""
        site = trial.site or self.sites.here()
        is_hopeless = not self.healer or (trial.op.name, site.file, site.line) in self._incurable
        if is_hopeless and self.findings.count_again(trial.op.name, site, problem):
            return True
        with _DisableTorchDispatch():
            narrowing = Narrowing(sample_of(check), problem, check.is_piece)
            with self._guarding(trial):
                narrowing.run()
            if not narrowing.repeats and self._has_innocent_cause(trial, problem):
                return False
            cure = None
            if self.healer:
                with self._guarding(trial):
                    cure = self._heal(trial, check, self.healer, narrowing)
                if cure is None:
                    self._incurable.add((trial.op.name, site.file, site.line))
            if not self.findings.count_again(trial.op.name, site, problem):
                self.findings.add(narrowing, site, trial.device, cure, healed=bool(cure) if self.healer else None)
        trial.reason = None
        return True

    def _has_innocent_cause(self, trial: PendingCheck, problem: Problem) -> bool:
        """For what didn't repeat: the same seed drawn twice, or someone else writing the same memory."""
        if problem.kind == "unwritten":
            return trial.op.is_seeded
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        is_shared = is_distributed or len(self._threads - {0}) > 1
        return problem.kind in ("stray-write", "changed-argument") and is_shared

    def _heal(self, trial: PendingCheck, check: Check, healer: Healer, narrowing: Narrowing) -> str | None:
        """Give the call its right result. Returns what cured it, in words."""
        found = find_remedy(narrowing)
        if found is None or (trial.call is not None and trial.call.dropout):
            return None
        if narrowing.kind == "missing-error" or (trial.of_result is not None and trial.op.writes):
            healer.learn(found, trial.device)
            # A call that was too large to copy has overwritten its input.
            return found.description if narrowing.kind == "missing-error" else None
        for remedy in dict.fromkeys((found, Cure(found.op, "cpu", found.only))):
            self._redo(trial, check, remedy)
            if self._judge(trial).problem is None:
                healer.learn(remedy, trial.device)
                healer.count(remedy)
                return remedy.description
        return None

    def _redo(self, trial: PendingCheck, check: Check, remedy: Cure) -> None:
        check.restore()
        if trial.call is not None:
            trial.result = cures.METHODS[remedy.cure](trial.call)
        else:  # an upload, whose result the program already holds
            memory.overwrite(trial.result, reference.run_on_host(check.host_call())[1])
