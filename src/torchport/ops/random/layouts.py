"""Which thread's number each element of a tensor gets, in CUDA's kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchport.gpus.random.streams import Position, Stream
from torchport.ops.random.source import Source

PIECE = 2**19  # thread-rounds that are computed at once, which bounds the scratch memory
_MAX_INDEX = 2**31 - 1

# (position, rounds, threads) -> values of shape (round, thread, lane)
Values = Callable[[Position, int, range], Tensor]


class Draw(NamedTuple):
    """One call's source and stream."""

    source: Source
    stream: Stream


def in_memory_order(tensor: Tensor) -> Tensor:
    return tensor.permute(sorted(range(tensor.dim()), key=lambda dim: -tensor.stride()[dim]))


def pieces(values: Values, position: Position, rounds: int, threads: int) -> Iterator[Tensor]:
    """Whole rounds, a few at a time."""
    step = max(PIECE // threads, 1)
    for first in range(0, rounds, step):
        yield values(position.after(first), min(step, rounds - first), range(threads))


def write(target: Tensor, parts: Iterable[Tensor]) -> None:
    """Fill `target`, in the order of its indices, from parts that together are at least as long."""
    flat = target.view(-1) if target.is_contiguous() else target.new_empty(target.numel())
    start = 0
    for part in parts:
        count = min(part.numel(), flat.numel() - start)
        part = part.reshape(-1)[:count]
        flat[start : start + count].copy_(part if part.device == flat.device else part.to(flat.dtype))
        start += count
    if not target.is_contiguous():
        target.copy_(flat.view(target.shape))


def fill(draw: Draw, target: Tensor, values: Values, lanes: int = 4) -> Tensor:
    """As every distribution without inputs does: in each round, a thread serves `lanes` elements a whole grid apart."""
    if not target.numel():
        return target
    ordered = in_memory_order(target)
    parts = _within_32_bits(ordered)
    if len(parts) > 1:  # CUDA reserves numbers for the whole tensor before it finds that it must split it
        _reserve(draw, target.numel(), lanes)
    for part in parts:
        write(part, (each.transpose(1, 2) for each in pieces(values, *_reserve(draw, part.numel(), lanes))))
    return target


def _reserve(draw: Draw, count: int, lanes: int) -> tuple[Position, int, int]:
    threads = draw.source.threads_for(count)
    rounds = -(-count // (threads * lanes))
    return draw.stream.take(4 * rounds), rounds, threads


def _within_32_bits(ordered: Tensor) -> list[Tensor]:
    """CUDA halves the longest dimension until each byte's offset fits in an int32."""
    if 1 + sum(_extents(ordered)) <= _MAX_INDEX and ordered.numel() <= _MAX_INDEX:
        return [ordered]
    merged = _merge_dimensions(ordered)
    extents = _extents(merged)
    dim = extents.index(max(extents))
    half = merged.size(dim) // 2
    return [part for each in merged.split([half, merged.size(dim) - half], dim) for part in _within_32_bits(each)]


def _extents(tensor: Tensor) -> list[int]:
    return [(size - 1) * step * tensor.element_size() for size, step in zip(tensor.shape, tensor.stride(), strict=True)]


def _merge_dimensions(ordered: Tensor) -> Tensor:
    sizes: list[int] = []
    strides: list[int] = []
    for size, stride in zip(ordered.shape, ordered.stride(), strict=True):
        if size > 1:
            if strides and strides[-1] == size * stride:
                size, _ = size * sizes.pop(), strides.pop()
            sizes.append(size)
            strides.append(stride)
    return ordered.as_strided(sizes, strides)


def as_float32(value: float) -> float:
    return torch.tensor(value, dtype=torch.float32, device="cpu").item()
