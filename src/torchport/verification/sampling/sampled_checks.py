"""One watched call under sampling: measure it, check it if it is chosen, and charge the time."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchport.compat.schemas import tensors_in
from torchport.core.ledger import Ledger
from torchport.verification.checking.calls import Call
from torchport.verification.checking.check import is_cheap_draw, size_of
from torchport.verification.inspector import CAPTURING, Inspector, is_capturing
from torchport.verification.sampling import ranges
from torchport.verification.sampling.non_finite import NonFinite
from torchport.verification.sampling.ranges import flaw_in, ranges_of
from torchport.verification.sampling.turns import SMALL_BYTES, Kind, Sampler, Why
from torchport.verification.watching.budget import CALL_SECONDS, Budget
from torchport.verification.watching.mode import Mode
from torchport.verification.watching.signatures import oddity, signature
from torchport.verification.watching.windows import Windows

MAX_SHAPES = 8  # of one call's tensors, that tell its variants apart
# These never read the values of `self`, which may be those of fresh memory.
_NOT_READING_SELF = frozenset(
    """
    copy fill zero zeros_like ones_like full_like rand_like randn_like new_zeros new_ones new_full uniform normal
    bernoulli random exponential
    """.split()  # noqa: SIM905
)


class SampledChecks:
    def __init__(self, mode: Mode, inspector: Inspector) -> None:
        self._inspector, self.budget = inspector, Budget()
        self._sampler = Sampler(self.budget)
        self.windows = Windows(mode, self.budget, self._sampler.step_calls, self._before_closing)
        self._non_finite = NonFinite(inspector, self.budget, self.windows)
        self._checks_all = False

    def install(self, ledger: Ledger) -> None:
        self.windows.install(ledger)
        self._non_finite.install(ledger)

    def start_afresh(self) -> None:
        self.budget.start_afresh()
        self.windows.start_afresh()

    @contextlib.contextmanager
    def checking_all(self) -> Iterator[None]:
        self._checks_all = True
        try:
            yield
        finally:
            self._checks_all = False

    def saw_call_in_loader(self) -> None:
        """A data loader's worker, which may be started for each epoch, has not used the device so far."""
        self.budget.skip_opening()
        self.budget.spend_watching(CALL_SECONDS)
        self.windows.expect_nothing_new()
        self.windows.saw_call()

    def _before_closing(self) -> None:
        self._inspector.settle()
        self._non_finite.lose_sight()

    def run(self, call: Call, device: torch.device, run: Callable[[Call], Any]) -> Any:
        started, op, coverage = time.perf_counter(), call.op, self._inspector.coverage
        kind = self._sampler.kind_of(signature(op.overload, (), call.arguments))
        if is_capturing(device):
            coverage.add_unchecked(op.name, CAPTURING)
            return call.run()
        unread = ("self", *op.outs) if op.family in _NOT_READING_SELF else op.outs
        read = [each for name, each in call.arguments.items() if name not in unread]
        before = self._measure(read)
        shapes = _shapes(call.arguments)
        variant, odd = hash((shapes, before)), oddity(shapes)
        why = None if kind.reason else "first" if self._checks_all else self._sampler.choose(kind, variant, odd)
        self.budget.spend_watching(time.perf_counter() - started)

        is_checked = why is not None
        if why is None and op.is_seeded and not (kind.reason or self.budget.is_overdrawn) and is_cheap_draw(call):
            started, is_checked = time.perf_counter(), True
            result = self._inspector.inspect(call, run)[0]
            self.budget.spend_watching(time.perf_counter() - started)
        elif why is None:
            result = run(call)
        else:
            started, found = self._own_time(), len(self._inspector.findings.all)
            result = self._check(kind, why, call, run)
            is_free = len(self._inspector.findings.all) > found  # explaining one fault must not hide the next
            self._sampler.note_check(kind, why, variant, odd, 0.0 if is_free else max(self._own_time() - started, 0.0))

        if before is not None and not call.get("non_blocking"):  # waiting would hide an upload that reads too late
            started = time.perf_counter()
            after = self._measure([result, *(call.get(name) for name in op.writes if name not in op.returned)])
            self.budget.spend_watching(time.perf_counter() - started)
            given, made = flaw_in(before), flaw_in(after or ())
            if made and given not in (made, "NaN"):
                flawed = hash((variant, made))
                is_checked = is_checked or self._check_afterwards(kind, flawed, call, result)
                if is_checked:
                    kind.remember(flawed)
                is_accounted_for = flawed in kind.variants or kind.reason is not None
                self._non_finite.saw_made(made) if is_accounted_for else self._non_finite.noticed(made)
            elif made == "NaN":
                self._non_finite.noticed(made)
        if not is_checked:
            self._count_unchosen(op.name, kind)
        return result

    def _own_time(self) -> float:
        return time.perf_counter() - self._inspector.program_seconds

    def _count_unchosen(self, name: str, kind: Kind) -> None:
        if kind.reason:
            self._inspector.coverage.add_unchecked(name, kind.reason)
        else:
            self._inspector.coverage.repeats += 1

    def _measure(self, values: list[Any]) -> tuple[ranges.Range | None, ...] | None:
        if self.budget.is_overdrawn:
            self._non_finite.lose_sight()
            return None
        return ranges_of(tensors_in(values))

    def _check(self, kind: Kind, why: Why, call: Call, run: Callable[[Call], Any]) -> Any:
        is_quick = kind.size == "large" and why not in ("first", "opening")
        result, reason = self._inspector.inspect(call, run, kind.result_bytes if is_quick else None)
        if not kind.checks:
            self._meet(kind, reason, call.arguments, result)
            if reason is None:
                self._non_finite.extremes.remember(call, kind.result_bytes)
        return result

    def _meet(self, kind: Kind, reason: str | None, arguments: Any, result: Any) -> None:
        kind.reason, kind.result_bytes = reason, size_of(result)
        kind.size = "small" if max(size_of(arguments), kind.result_bytes) <= SMALL_BYTES else "large"
        self.windows.saw_something_new()

    def _check_afterwards(self, kind: Kind, variant: int, call: Call, result: Any) -> bool:
        """A call that was not chosen has made a NaN or an infinity. Writing or drawing, it has lost its inputs."""
        if kind.reason or variant in kind.variants:
            return False
        if call.op.writes or call.op.is_seeded:
            kind.next_round = kind.wait = 0
            return False
        if not kind.take_extra(self._sampler.round):
            return False
        started = time.perf_counter()
        self._inspector.inspect(call, lambda _: result)
        self.budget.spend_checking(kind.size, time.perf_counter() - started)
        return True

    def run_graph(
        self, graph: object, args: tuple[Any, ...], check: Callable[[], tuple[Any, str | None]], run: Callable[[], Any]
    ) -> Any:
        """A compiled graph is sampled as one op is. `check` returns the result, and why it was not checked."""
        started = time.perf_counter()
        kind = self._sampler.kind_of(signature(graph, args, {}))
        shapes = _shapes(args)
        variant, odd = hash((shapes, self._measure(list(args)))), oddity(shapes)
        why = None if kind.reason else self._sampler.choose(kind, variant, odd)
        self.budget.spend_watching(time.perf_counter() - started)
        if why is None:
            self._count_unchosen("torch.compile", kind)
            result = run()
        else:
            started = time.perf_counter()
            result, reason = check()
            if not kind.checks:
                self._meet(kind, reason, args, result)
            self._sampler.note_check(kind, why, variant, odd, time.perf_counter() - started)
        self.windows.saw_call()
        return result


def _shapes(arguments: Any) -> tuple[torch.Size, ...]:
    return tuple(each.shape for each in itertools.islice(tensors_in(arguments), MAX_SHAPES) if not each.is_nested)
