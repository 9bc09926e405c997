"""Noise that repeats within one draw: equal rows, or a stretch that comes again."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from torchport.host import HOST
from torchport.verification.checking.distributions import Draw

UNLIKELY = 40.0  # minus the logarithm of a probability that is not put down to chance
MAX_ELEMENTS = 2**22
STRETCH = 512  # elements compared; enough for a dropout mask that keeps 97 in 100


def surprise(draw: Draw, places: Tensor) -> float:
    """Minus the logarithm of the chance that a right kernel draws these very elements, if they are named beforehand."""
    low, high = draw.cells(places)
    return -float((high - low + draw.slack).clamp(max=1).log().sum())


def repetition(draw: Draw) -> str | None:
    noise = draw.noise
    while noise.numel() > MAX_ELEMENTS:  # flat positions stay valid in a leading part
        noise = noise[: MAX_ELEMENTS // noise[0].numel()] if noise[0].numel() <= MAX_ELEMENTS else noise[0]
    if noise.numel() < 2:
        return None
    values = noise.double().nan_to_num(0.0, 0.0, 0.0)
    first = draw.noise.dim() - noise.dim()
    for dimension in range(values.dim() if sum(size > 1 for size in values.shape) > 1 else 0):
        if count := _equal_rows(draw, values, dimension):
            rows = f"{values.shape[dimension]:,} rows along dimension {first + dimension}"
            return f"{count:,} of its {rows} repeat another"
    if period := _period(draw, values.reshape(-1)):
        return "its elements are all equal" if period == 1 else f"the draw repeats itself after {period:,} elements"
    return None


def _equal_rows(draw: Draw, values: Tensor, dimension: int) -> int:
    count = values.shape[dimension]
    if not 1 < count <= 2**16:
        return 0
    rows = values.movedim(dimension, 0).reshape(count, -1)[:, : 8 * STRETCH]
    mixer = torch.rand(rows.shape[1], dtype=torch.float64, generator=torch.Generator(HOST), device=HOST)
    keys, order = (rows * mixer).sum(1).sort(stable=True)
    is_copy = keys[1:] == keys[:-1]
    copies, originals = order[1:][is_copy], order[:-1][is_copy]
    copies = copies[(rows[copies] == rows[originals]).all(1)]
    if not len(copies):
        return 0
    places = torch.arange(values.numel(), device=HOST).view(values.shape).movedim(dimension, 0)
    # Each could have matched any other row, and any rows could have been the copies.
    tried = copies[:: len(copies) // 16 + 1]
    each = [surprise(draw, places[row].reshape(-1)[: rows.shape[1]]) - 2 * math.log(count) for row in tried]
    return len(copies) if sum(max(one, 0) for one in each) > UNLIKELY else 0


def _period(draw: Draw, flat: Tensor) -> int:
    """The least distance at which the start of the draw comes again."""
    starts = (flat[1:] == flat[0]).nonzero()[: 2**17, 0] + 1
    length = min(STRETCH, len(flat) // 2)
    starts = starts[starts + length <= len(flat)]
    if not len(starts) or surprise(draw, torch.arange(length, device=HOST)) <= UNLIKELY:
        return 0
    done = 1
    while done < length and len(starts):
        steps = torch.arange(done, min(done + max(2**14 // len(starts), 1), length), device=HOST)
        starts, done = starts[(flat[starts[:, None] + steps] == flat[steps]).all(1)], done + len(steps)
    if not len(starts):
        return 0
    stretch = torch.arange(length, device=HOST) + starts[0]
    return int(starts[0]) if surprise(draw, stretch) > UNLIKELY + math.log(len(flat)) else 0
