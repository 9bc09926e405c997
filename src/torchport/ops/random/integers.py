"""Random integers and permutations. They are computed on the host, because they need exact 64-bit remainders."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from torchport.gpus.random.streams import Position
from torchport.host import HOST
from torchport.ops.random import philox
from torchport.ops.random.layouts import Draw, fill

_MIN, _MAX = -(2**63), 2**63 - 1
_NEEDS_64_BITS = 2**28  # a span from which the remainder of one word would be too uneven


def _digits(dtype: torch.dtype) -> int:
    return 1 - round(math.log2(torch.finfo(dtype).eps))


def _largest(dtype: torch.dtype) -> int:
    return 2 ** _digits(dtype) if dtype.is_floating_point else 1 if dtype == torch.bool else torch.iinfo(dtype).max


def unsigned_remainder(values: Tensor, span: int) -> Tensor:
    """Of int64 values that stand for uint64 ones, as the result does."""
    if span == 2**64:
        return values
    if span > _MAX:
        return torch.where((values < 0) & (values >= span - 2**64), values - (span - 2**64), values)
    half = ((values >> 1) & _MAX) % span
    excess = half - (span - half) + (values & 1)  # in this order nothing overflows
    return torch.where(excess < 0, excess + span, excess)


def _fill_span(draw: Draw, target: Tensor, low: int, span: int, is_wide: bool) -> Tensor:
    def values(position: Position, rounds: int, threads: range) -> Tensor:
        words = philox.words(position, rounds, threads, HOST)
        return (unsigned_remainder(philox.as_wide_words(words), span) if is_wide else words % span).add_(low)

    return fill(draw, target, values, 2 if is_wide else 4)


def random_(draw: Draw, target: Tensor) -> Tensor:
    return _fill_span(draw, target, 0, _largest(target.dtype) + 1, target.dtype in (torch.int64, torch.float64))


def random_below_(draw: Draw, target: Tensor, end: int) -> Tensor:
    return random_between_(draw, target, 0, end)


def random_between_(draw: Draw, target: Tensor, start: int, end: int | None) -> Tensor:
    if end is None and start == _MIN:
        return _fill_span(draw, target, 0, 2**64, True)
    if target.is_floating_point():  # the bounds move inwards, so that rounding cannot cross them
        if (rounded := _rounded(start + 1, target.dtype)) < start:
            start = rounded + _spacing(start + 1, target.dtype)
        if end is not None and (rounded := _rounded(end - 1, target.dtype)) >= end:
            end = rounded - _spacing(end - 1, target.dtype)
    span = (min(_largest(target.dtype), _MAX) + 1 if end is None else end) - start
    return _fill_span(draw, target, start, span, span >= _NEEDS_64_BITS)


def _rounded(value: int, dtype: torch.dtype) -> int:
    return int(torch.tensor(value, device=HOST).to(dtype).item())


def _spacing(value: int, dtype: torch.dtype) -> int:
    return 1 << (abs(value).bit_length() - _digits(dtype))


def randperm(draw: Draw, count: int, out: Tensor) -> Tensor:
    """CUDA sorts by random keys, which are just long enough to be all different nine times out of ten."""
    if out.shape != (count,):
        out.resize_(count)
    if not count:
        return out
    bits = math.ceil(math.log2(count - (6.0 * count * count + 1) / (12 * math.log(0.9))))
    keys = torch.empty(count, dtype=torch.int32 if bits <= 32 else torch.int64, device=HOST)
    limits = torch.iinfo(keys.dtype)
    random_between_(draw, keys, limits.min, limits.max)
    keys, order = (keys & (2**bits - 1) if bits < limits.bits else keys).sort(stable=True)
    _shuffle_ties(draw.stream.take(count), keys, order)
    return out.copy_(order.to(out.dtype))


def _shuffle_ties(position: Position, keys: Tensor, order: Tensor) -> None:
    """The thread at the start of each run of equal keys shuffles that run."""
    runs: list[list[int]] = []
    for index in (keys[1:] == keys[:-1]).nonzero().flatten().tolist():
        if not runs or runs[-1][-1] != index:
            runs.append([index])
        runs[-1].append(index + 1)
    for run in runs:
        words = philox.words(position, len(run) // 4 + 1, range(run[0], run[0] + 1), HOST).flatten().tolist()
        for last, word in zip(range(len(run) - 1, 0, -1), words, strict=False):
            one, other = run[last], run[word % (last + 1)]
            order[one], order[other] = int(order[other]), int(order[one])
