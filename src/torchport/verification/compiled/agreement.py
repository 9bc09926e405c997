"""Whether a compiled graph's results lie as near to the eager ones as rounding explains."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from torchport.verification.checking.verdicts import Verdict, excerpt, wrong
from torchport.verification.compiled.side_runs import Item

STEPS = (256, 2)  # of the result's own dtype: float32 and float64, and the narrower ones
WORST_SPREADS = 3  # for any one element, times the most that a rounded run moved any
MEAN_SPREADS = 2  # for the root mean square, likewise


def _wide(values: Tensor) -> Tensor:
    return torch.view_as_real(values.to(torch.complex128)).flatten() if values.is_complex() else values.double()


def _root_mean_square(values: Tensor) -> float:
    return float(values.square().mean().sqrt()) if len(values) else 0.0


class Expectation:
    """One eager result, and what has been learnt of its spread."""

    def __init__(self, label: str, item: Item) -> None:
        self.label, self.item = label, item
        self._is_inexact = item.dtype.is_floating_point or item.dtype.is_complex
        self._worst = self._mean = 0.0
        self._is_open = _wide(item.values).isnan()  # elements that may hold anything: a compiler may drop 0 * inf

    def learn(self, other: Item | None) -> None:
        if other is None or other.shape != self.item.shape:  # its size depends on values near a threshold
            self.item = self.item._replace(doubt="the size of a result depends on rounding")
            return
        want, moved = _wide(self.item.values), _wide(other.values)
        distance = (moved - want).abs().masked_fill_(moved == want, 0)
        self._is_open |= ~distance.isfinite()
        distance.masked_fill_(self._is_open, 0)
        self._worst = max(self._worst, float(distance.max()) if len(distance) else 0.0)
        self._mean = max(self._mean, _root_mean_square(distance))

    def is_blind_to(self, actual: Item) -> bool:
        """Whether it differs in an element that may hold anything."""
        if not self._is_open.any():
            return False
        expected, values = (_wide(each.values)[self._is_open] for each in (self.item, actual))
        return not bool(((values == expected) | (values.isnan() & expected.isnan())).all())

    def judge(self, actual: Item | None) -> Verdict:
        item, label = self.item, self.label
        if actual is None:
            return wrong("compiled", f"{label} is missing")
        for aspect, want, got in (("dtype", item.dtype, actual.dtype), ("shape", list(item.shape), list(actual.shape))):
            if want != got:
                return wrong(
                    "compiled", f"{label} has {aspect} {got}, and eager code gives {want}", str(want), str(got)
                )
        expected, values = _wide(item.values), _wide(actual.values)
        error = (values - expected).abs().masked_fill_((values == expected) | self._is_open, 0)
        if not self._is_inexact:  # float64 does not hold every int64
            error = torch.maximum(error, (actual.values != item.values).double())
        if not error.any():
            return Verdict(0.0)
        error.nan_to_num_(math.inf, math.inf)
        size, rounding, floor = expected.abs().nan_to_num_(0.0, 0.0), 0.0, 0.0
        typical = 0.0
        if self._is_inexact:
            limits = torch.finfo(item.dtype)
            rounding, floor = limits.eps * STEPS[limits.bits <= 16], max(limits.tiny * limits.eps * 2, 1e-37)
            typical = _root_mean_square(size.masked_fill(size > min(limits.max / 2, 1e150), 0))
        allowance = rounding * (size + typical) + floor + WORST_SPREADS * self._worst + 1e-300
        ratios = error / allowance
        mean_allowance = rounding * _root_mean_square(size.clamp(max=1e150)) / 2 + floor + MEAN_SPREADS * self._mean
        ratio = max(float(ratios.max()), _root_mean_square(error) / (mean_allowance + 1e-300) * (len(error) >= 64))
        if not ratio > 1:
            return Verdict(ratio)
        worst, count = int(ratios.argmax()), int((ratios > 1).sum())
        place = worst // (2 if item.dtype.is_complex else 1)
        extent = f"in {count:,} of {len(error):,} elements compared" if count else "on average, by more than rounding"
        excerpts = excerpt(item.values, place), excerpt(actual.values, place)
        text = f"{label} differs from that of eager code {extent}"
        return wrong("compiled", text, *excerpts, [place], float(allowance[worst]))._replace(ratio=ratio)
