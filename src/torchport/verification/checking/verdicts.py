"""What a check concludes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

SHOWN = 4  # values of a wrong result that a finding holds


class Problem(NamedTuple):
    # values, non-finite, dtype, shape, unwritten, changed-argument, stray-write, missing-error or random
    kind: str
    message: str
    expected: Any = None
    actual: Any = None
    element: list[int] | None = None
    allowance: float = 0.0
    # Where a reproducer must look: a position among the things compared, or among the tensor arguments.
    place: int = 0


class Verdict(NamedTuple):
    ratio: float  # the worst error over its allowance
    problem: Problem | None = None


def wrong(kind: str, message: str, *details: Any, **named: Any) -> Verdict:
    return Verdict(math.inf, Problem(kind, message, *details, **named))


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
