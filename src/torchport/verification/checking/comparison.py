"""Comparing what a call gave on the device with what it gives on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torchport.host import HOST
from torchport.verification.checking import factorisations, families, random_ops, reference
from torchport.verification.checking.calls import Call, flatten
from torchport.verification.checking.canonical_results import FORMS, TIE_ORDER
from torchport.verification.checking.memory import same_bits
from torchport.verification.checking.reference import UncheckableError, is_inexact, run_on_host
from torchport.verification.checking.rounded_results import RoundedResult, verdict_of
from torchport.verification.checking.tolerance import COARSE, exact_gap, rule_for
from torchport.verification.checking.verdicts import Verdict, excerpt, unravel, worst_of, wrong

MAX_NUDGES = 6
_SCALAR_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def shared_results(call: Call, result: Any) -> list[Any]:
    """A call's results that every backend must agree on. One that was not asked for is None."""
    results = list(result) if isinstance(result, list | tuple) else [] if result is None else [result]
    mask = call.get("output_mask") or call.get("grad_input_mask")
    if mask and len(mask) >= len(results):
        results = [each if wanted else None for each, wanted in zip(results, mask, strict=False)]
    return flatten(results[: call.op.shared_results])


def written_arguments(call: Call) -> list[tuple[str, Tensor]]:
    """The tensors that a call writes and doesn't return."""
    return [(name, each) for name, each in call.leaves() if name in call.op.writes and name not in call.op.returned]


def as_tensor(value: Any) -> Tensor | None:
    if type(value) in _SCALAR_DTYPES:
        return torch.tensor(value, dtype=_SCALAR_DTYPES[type(value)], device=HOST)
    return value if isinstance(value, Tensor) else None


def named_arguments(call: Call) -> dict[str, Any]:
    return {**call.op.defaults, **call.arguments}


class Outcome:
    """Host tensors: a call's results, then the other tensors that it wrote."""

    def __init__(self, results: list[Any], written: list[tuple[str, Tensor]]) -> None:
        self.results = [as_tensor(each) for each in results]
        self.written = written

    @classmethod
    def on_host(cls, call: Call) -> Outcome:
        ran, result = run_on_host(call)
        return cls(shared_results(call, result), written_arguments(ran))

    def items(self, call: Call, count: int, in_form: bool) -> list[tuple[str, Tensor | None]]:
        results = [*self.results, *[None] * count][:count]
        labels = ["the result"] if count == 1 else [f"result {number}" for number in range(count)]
        if in_form and (form := FORMS.get(call.op.family)):
            formed = form(named_arguments(call), results)
            pairs = enumerate(formed)
            labels = [labels[n] if n < count and each is results[n] else "what the result implies" for n, each in pairs]
            results = formed
        return [*zip(labels, results, strict=True), *((f"argument `{name}`", each) for name, each in self.written)]


class Comparison:
    def __init__(self, call: Call, device: torch.device, actual: Outcome, is_state_reused: bool = False) -> None:
        """`call` holds host copies of the arguments as they were before the device ran it."""
        self.call, self.device, self.actual = call, device, actual
        self.has_own_precision, self.is_state_reused = True, is_state_reused

    def verdict(self) -> Verdict:
        try:
            expected = Outcome.on_host(self.call)
        except UncheckableError:
            raise
        except Exception as error:
            if self._precise is None:
                if reference.is_lacking(error):
                    raise UncheckableError("the CPU has no kernel for it") from None
                text = f"{type(error).__name__}: {str(error).strip().splitlines()[0][:200]}"
                return wrong("missing-error", f"the device gave a result where the CPU raises {text}", text, "no error")
            expected, self.has_own_precision = self._precise, False
        self.count = len(expected.results)
        if self.call.is_random:
            return self._judge_draw(expected)
        if all(want is None or (got is not None and same_bits(got, want)) for _, got, want in self._pairs(expected)):
            return Verdict(0.0)
        if factorisations.has_equations(self.call):
            made = [each for each in self._pairs(expected) if each[2] is not None and each[2].numel()]
            results = self.actual.results, expected.results
            return self._mismatch(made) or factorisations.judge(self.call, self.device, *results)
        is_formed = self.call.op.family in FORMS
        loose = self.call.op.family.startswith(("native_", "_weight_norm", "_unique", "unique"))
        mismatch = self._mismatch(self._pairs(expected)[: 1 if is_formed and loose else None], is_formed and loose)
        pairs = [] if mismatch else self._pairs(expected, in_form=True)
        return mismatch or self._mismatch(pairs) or self._unwritten(pairs) or self._judge_values(pairs)

    @functools.cached_property
    def _precise(self) -> Outcome | None:
        try:
            return Outcome.on_host(reference.in_float64(self.call))
        except Exception:  # some kernels insist on float32; the CPU's own result then stands in
            return None

    def _pairs(self, expected: Outcome, in_form: bool = False) -> list[tuple[str, Any, Any]]:
        got, want = (each.items(self.call, self.count, in_form) for each in (self.actual, expected))
        pairs = [(label, one, other) for (label, one), (_, other) in zip(got, want, strict=True)]
        if self.has_own_precision:
            return pairs
        return [
            (label, one, other if one is None or other is None else other.to(one.dtype)) for label, one, other in pairs
        ]

    def _mismatch(self, pairs: list[tuple[str, Any, Any]], only_dtype: bool = False) -> Verdict | None:
        for place, (label, got, want) in enumerate(pairs):
            if want is None:
                continue
            if got is None:
                return wrong("shape", f"{label} is missing", list(want.shape), None, place=place)
            if got.dtype != want.dtype:
                text = f"{label} is {got.dtype}, not {want.dtype}"
                return wrong("dtype", text, str(want.dtype), str(got.dtype), place=place)
            if got.shape != want.shape and not only_dtype:
                text = f"{label} has shape {list(got.shape)}, not {list(want.shape)}"
                return wrong("shape", text, list(want.shape), list(got.shape), place=place)
        return None

    def _earlier_values(self, count: int) -> list[Tensor | None]:
        """For each of `count` compared things, what it held before the call, if it is an argument."""
        others = [each for _, each in written_arguments(self.call)]
        returned = [self.call.get(name) for name in self.call.op.returned if self.call.op.family not in FORMS]
        return [*[*returned, *[None] * count][: count - len(others)], *others]

    def _unwritten(self, pairs: list[tuple[str, Any, Any]]) -> Verdict | None:
        """A skipped write. A small update can hide within the allowance, but not when all of it is missing."""
        for place, (before, (label, got, want)) in enumerate(zip(self._earlier_values(len(pairs)), pairs, strict=True)):
            if not isinstance(before, Tensor) or want is None or not same_bits(before, got):
                continue
            changed = (want != before) & ~want.isnan()
            if is_inexact(want.dtype) and (precise := self._precise_items(len(pairs))[place]) is not None:
                changed &= precise.to(want.dtype) != before
            if int(changed.sum()) >= max(want.numel() // 4, 8) and self.call.op.family != "lerp":
                first = int(changed.reshape(-1).byte().argmax())
                excerpts = excerpt(want, first), excerpt(got, first), unravel(first, want.shape)
                return wrong(
                    "unwritten", f"{label} was not written: it holds what it held before", *excerpts, place=place
                )
        return None

    def _precise_items(self, count: int) -> list[Tensor | None]:
        if self._precise is None:
            return [None] * count
        return [each for _, each in self._precise.items(self.call, self.count, in_form=True)]

    def _judge_values(self, pairs: list[tuple[str, Any, Any]]) -> Verdict:
        rule = rule_for(self.call, self.device)
        rounded: list[RoundedResult] = []
        verdicts: dict[int, Verdict] = {}
        precise: list[Tensor | None] = []
        for place, (label, got, want) in enumerate(pairs):
            if want is None or same_bits(got, want):
                continue
            if rule.is_exact or not is_inexact(want.dtype):
                verdicts[place] = self._judge_exact(place, label, got, want)
                continue
            precise = precise or self._precise_items(len(pairs))
            rounded.append(RoundedResult(self.call, rule, place, label, got, want, precise[place]))

        # Only now, because it is dear: the inputs' own rounding may explain the distance.
        nudges = self._nudged_items(rule.input_steps, rule.is_elementwise)
        while (doubtful := [each for each in rounded if each.is_in_doubt]) and (moved := next(nudges, None)):
            for each in doubtful:
                each.learn(moved[each.place])

        verdicts.update({each.place: each.verdict() for each in rounded})
        found = (verdicts[place] for place in sorted(verdicts) if verdicts[place].problem)
        return next(found, worst_of(verdicts.values()))

    def _judge_exact(self, place: int, label: str, got: Tensor, want: Tensor) -> Verdict:
        verdict = verdict_of(exact_gap(got, want), place, label, got, want)
        if verdict.problem is None or place != TIE_ORDER.get(self.call.op.family):
            return verdict
        is_sort = self.call.op.family == "sort"
        text = "a stable sort changed the order of equal values" if is_sort else "it is not the first of equal values"
        return verdict._replace(problem=verdict.problem._replace(kind="tie-order", message=text))

    def _nudged_items(self, steps: dict[str, float], one_by_one: bool) -> Iterator[list[Any]]:
        if self._precise is None or not steps:
            return
        precise = reference.in_float64(self.call)
        is_small = sum(tensor.numel() for _, tensor in precise.leaves()) < 2**22
        names: list[str | None] = [*steps] if one_by_one else [None] * (MAX_NUDGES if is_small else 4)
        # Tensor cores truncate, so the gradient's sums all fall short of the saved output, from which they are taken.
        if self.call.op.family in families.ATTENTION and 0 < steps.get("out", 0) < COARSE:
            names.append("out")
        for seed, name in enumerate(names):
            try:
                moved = Outcome.on_host(reference.nudged(precise, steps, name, seed))
            except (RuntimeError, ValueError):  # nudged out of the op's domain
                continue
            yield [each for _, each in moved.items(self.call, self.count, in_form=True)]

    def _judge_draw(self, expected: Outcome) -> Verdict:
        pairs = self._pairs(expected)
        if mismatch := self._mismatch(pairs):
            return mismatch
        _, drawn, samples = map(list, zip(*pairs, strict=True))
        excerpts = excerpt(samples[0]), excerpt(drawn[0])
        before = self._earlier_values(len(pairs))[0]
        if before is not None and random_ops.is_unwritten(self.call, before, drawn[0], samples[0]):
            return wrong("unwritten", "the draw was not written: the tensor holds what it held before", *excerpts)
        if text := random_ops.impossibility(self.call, self.device, drawn, samples):
            return wrong("random", text, *excerpts)
        ratio = max(random_ops.implausibility(self.call, got, want) for _, got, want in pairs)
        if ratio > 1 and self.call.op.namespace != "aten" and self._has_dependent_elements(samples[0]):
            return Verdict(0.0)
        text = "the draw is not distributed as the CPU's is"
        return Verdict(ratio) if ratio <= 1 else wrong("random", text, *excerpts, needs_repeat=self.is_state_reused)

    def _has_dependent_elements(self, sample: Tensor) -> bool:
        """Then the CPU's own draws differ from each other too, as when one number scales a whole row."""
        draws = (run_on_host(self.call, torch.Generator(HOST).manual_seed(seed))[1] for seed in range(1, 33))
        return any(random_ops.implausibility(self.call, flatten(each)[0], sample) > 1 for each in draws)
