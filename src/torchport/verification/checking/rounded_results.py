"""The verdict on one floating-point result: element by element, and then as a whole."""

from __future__ import annotations

import math

from torch import Tensor

from torchport.verification.checking.accumulation import error_bound, without_explained_error
from torchport.verification.checking.calls import Call
from torchport.verification.checking.dropped_terms import dropped_term
from torchport.verification.checking.lost_values import Zeros, truncation
from torchport.verification.checking.patterns import Patterns
from torchport.verification.checking.tolerance import Gap, Rule, Tolerance
from torchport.verification.checking.verdicts import Verdict, excerpt, unravel, worst_of, wrong

DOUBTFUL = 0.5  # of an allowance


class RoundedResult:
    def __init__(
        self, call: Call, rule: Rule, place: int, label: str, got: Tensor, want: Tensor, precise: Tensor | None
    ) -> None:
        self.call, self.place, self.label, self.got, self.want = call, place, label, got, want
        self.precise = precise if precise is not None and precise.shape == want.shape else None
        self.judged, own = got, want
        bound = None if self.precise is None or place else error_bound(call, got, self.precise)
        if self.precise is not None and bound is not None:
            self.judged = without_explained_error(got, self.precise, bound)
            own = without_explained_error(want, self.precise, bound).to(want.dtype)
        self.tolerance = Tolerance(rule, own, want if self.precise is None else self.precise)
        self.gap = self.tolerance.gap(self.judged)
        # These need a float64 result to tell what the CPU's own rounding did, and inputs to tell what theirs can do.
        kinds = () if self.precise is None or got.element_size() == 1 or not rule.input_steps else (Zeros, Patterns)
        self.wholes = [kind(call, self.tolerance, self.judged) for kind in kinds]

    @property
    def is_in_doubt(self) -> bool:
        return self.gap.ratio > DOUBTFUL or any(each.ratio > DOUBTFUL for each in self.wholes)

    def learn(self, moved: Tensor) -> None:
        """Take in how far the reference `moved` when the inputs were nudged."""
        if self.gap.ratio > DOUBTFUL:
            self.tolerance.learn(moved)
            self.gap = self.tolerance.gap(self.judged)
        for each in self.wholes:
            each.learn(moved)

    def verdict(self) -> Verdict:
        shown = self.label, self.got, self.want
        verdict = verdict_of(self.gap, self.place, *shown)
        if verdict.problem or self.precise is None:
            return verdict
        if self.tolerance.is_coarse and self.judged is self.got:
            for test in (truncation, dropped_term):
                if found := test(self.call, *shown, self.precise, self.place):
                    return found
        return worst_of([verdict, *(each.verdict(*shown, self.place) for each in self.wholes)])


def verdict_of(gap: Gap, place: int, label: str, got: Tensor, want: Tensor) -> Verdict:
    if gap.ratio <= 1:
        return Verdict(gap.ratio)
    expected, actual = excerpt(want, gap.position), excerpt(got, gap.position)
    is_finite = all(math.isfinite(abs(complex(each[0]))) for each in (expected, actual))
    text = f"{label} is wrong in {gap.wrong_elements:,} of {got.numel():,} elements"
    index = unravel(gap.position, got.shape)
    verdict = wrong("values" if is_finite else "non-finite", text, expected, actual, index, gap.allowance, place)
    return verdict._replace(ratio=gap.ratio)
