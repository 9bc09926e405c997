"""What a check concludes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

SHOWN = 4  # values of a wrong result that a finding holds


class Problem(NamedTuple):
    kind: str  # docs/verify-findings.md lists them
    message: str
    expected: Any = None
    actual: Any = None
    element: list[int] | None = None
    allowance: float = 0.0
    # Where a reproducer must look: a position among the things compared, or among the tensor arguments.
    place: int = 0
    claim: str = ""  # which of an op's residuals, or which kind of repeated noise
    calls: int = 1  # how many it took to show
    needs_repeat: bool = False  # the program could be the cause, so it counts only if verify can bring it about alone
    is_late: bool = False  # it has spoiled earlier results, which no cure can mend


class Verdict(NamedTuple):
    ratio: float  # the worst error over its allowance
    problem: Problem | None = None


def wrong(kind: str, message: str, *details: Any, **named: Any) -> Verdict:
    return Verdict(math.inf, Problem(kind, message, *details, **named))


def wrong_at(kind: str, message: str, got: Tensor, want: Tensor, index: list[int], place: int) -> Verdict:
    """For what is wrong with a result as a whole. `index` is the element that shows it best."""
    position = sum(each * got.shape[dimension + 1 :].numel() for dimension, each in enumerate(index))
    allowance = abs(got[tuple(index)].item() - want[tuple(index)].item()) / 2
    return wrong(kind, message, excerpt(want, position), excerpt(got, position), index, allowance, place)


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    """A suspicion has a ratio under 1, and still goes before any verdict without a problem."""
    return max(verdicts, key=lambda verdict: (verdict.problem is not None, verdict.ratio), default=Verdict(0.0))


def excerpt(values: Tensor, start: int = 0) -> list[Any]:
    """A few elements from a flat position on, as JSON can hold them."""
    positions = torch.arange(start, min(start + SHOWN, values.numel()), device="cpu")
    numbers = [values[tuple(unravel(int(position), values.shape))].item() for position in positions]
    return [str(each) if isinstance(each, complex) or not math.isfinite(each) else each for each in numbers]


def unravel(position: int, shape: torch.Size) -> list[int]:
    index = []
    for size in reversed(shape):
        position, within = divmod(position, size)
        index.append(within)
    return index[::-1]
