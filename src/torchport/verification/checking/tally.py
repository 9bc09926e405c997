"""Whether pooled draws fill their distribution evenly: its middle, and its tails down to one in a million."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from torchport.host import HOST
from torchport.verification.checking.distributions import Draw
from torchport.verification.checking.verdicts import unravel

MAX_SAMPLES = 2**16  # of one call
IMPLAUSIBLE = 35.0  # minus the logarithm of 1e-12, shared among the levels that are tested
_TAIL = (1e-6, 1e-5, 1e-4, 1e-3, 0.003, 0.01, 0.025)
LEVELS = (*_TAIL, *(step / 20 for step in range(1, 20)), *(1 - each for each in reversed(_TAIL)))


class Points(NamedTuple):
    """Numbers that are uniform in [0, 1] if the draw is right, each known to lie between two ends."""

    low: Tensor
    high: Tensor
    slack: float


def points_of(draw: Draw, generator: torch.Generator) -> Points:
    total = draw.noise.numel()
    step = -(-total // MAX_SAMPLES)
    places = torch.arange(total // step, device=HOST)
    if step > 1:
        places = places * step + torch.randint(step, places.shape, generator=generator, device=HOST)
    low, high = draw.cells(places)
    if draw.is_continuous:  # a value that rounds up to the open end of its range may wrap round
        return Points(low, high, draw.slack + float((high - low).mean()))
    inside = low.lerp(high, torch.rand(low.shape, dtype=low.dtype, generator=generator, device=HOST))
    return Points(inside, inside, draw.slack)


def steps_between(points: Points) -> Points:
    """From one element to its neighbour, round the circle. These are uniform too, if neighbours are independent."""
    middles = ((points.low + points.high) / 2)[: len(points.low) // 2 * 2]
    steps = (middles[1::2] - middles[::2]) % 1
    return Points(steps, steps, 2 * points.slack)


class Tally:
    """How many points lay below each level, and how many that near to the middle."""

    def __init__(self) -> None:
        self._levels = torch.tensor(LEVELS, dtype=torch.float64, device=HOST)
        self._surely, self._maybe = self._levels.new_zeros(2, 2, len(LEVELS))
        self._waiting: list[Points] = []
        self._count = self._counted = self.calls = 0
        self._slack = 0.0

    def add(self, points: Points) -> bool:
        """Returns whether enough is new to be worth another test."""
        self._waiting.append(points)
        self._count, self.calls = self._count + len(points.low), self.calls + 1
        self._slack += points.slack * len(points.low)
        return self._count - self._counted > min(self._counted // 8, MAX_SAMPLES)

    def _below(self, *groups: Tensor) -> Tensor:
        counts = [torch.bucketize(each, self._levels).bincount(minlength=len(LEVELS) + 1) for each in groups]
        return torch.stack(counts).cumsum(1)[:, :-1]

    def implausibility(self, what: str) -> tuple[float, str]:
        """Chernoff's bound on the count that is least likely, over what is put down to chance; and that count."""
        low, high = torch.cat([each.low for each in self._waiting]), torch.cat([each.high for each in self._waiting])
        self._surely = self._surely + self._below(high, torch.maximum(1 - 2 * low, 2 * high - 1))
        self._maybe = self._maybe + self._below(low, torch.maximum(2 * low - 1, 1 - 2 * high))
        self._waiting, self._counted = [], self._count
        levels, count = self._levels, self._count
        slack = self._slack / count * levels.new_tensor([[1], [2]]) + 0.01 * levels * (1 - levels)
        seen = torch.stack([self._surely, count - self._maybe]) / count
        due = torch.stack([levels + slack, 1 - levels + slack]).clamp(max=1)
        divergence = torch.xlogy(seen, seen / due) + torch.xlogy(1 - seen, (1 - seen) / (1 - due))
        scores = torch.where(seen > due, count * divergence, 0)
        side, is_folded, level = unravel(int(scores.argmax()), scores.shape)
        share = 1 - LEVELS[level] if side else LEVELS[level]
        part = (("lowest", "highest"), ("middle", "outermost"))[is_folded][side]
        inside = round(float(seen[side, is_folded, level]) * count)
        text = f"{inside:,} of {count:,} {what} lie in the {part} {100 * share:.3g}% of the distribution"
        return float(scores.max()) / IMPLAUSIBLE, text
