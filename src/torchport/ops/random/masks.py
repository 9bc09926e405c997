"""Dropout's masks, and `bernoulli` with a tensor of probabilities. Each of these kernels has a layout of its own."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from torchport.gpus.random.streams import Position
from torchport.ops.random.layouts import PIECE, Draw, as_float32, in_memory_order, pieces, write

_VECTOR_BYTES = 16
_WORDS_FOR_BERNOULLI = 10


def native_dropout(draw: Draw, source: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(source, dtype=torch.bool)
    if train is False or not source.numel():
        return source.clone(), mask.fill_(True)
    if p == 1:
        return torch.zeros_like(source), mask.fill_(False)
    if not source.is_floating_point():
        raise NotImplementedError(f"dropout needs a floating-point tensor, but got {source.dtype}")
    is_double = source.dtype == torch.float64
    keep = 1 - p if is_double else as_float32(1 - p)
    count, width = source.numel(), _vector_width(source)
    threads = draw.source.threads_for(count)
    rounds = -(-count // (threads * 4))
    position = draw.stream.take(4 * rounds)

    def kept(position: Position, rounds: int, threads: range) -> Tensor:
        uniforms = draw.source.uniforms(position, rounds, threads, source.device)
        return (uniforms.double() if is_double else uniforms) < keep

    # A thread serves `width` neighbours in each pass, and so may use more rounds than were reserved.
    passes = -(-count // (threads * width))
    if width == 1:
        write(mask, (each.transpose(1, 2) for each in pieces(kept, position, rounds, threads)))
    elif width == 8:
        pairs = (kept(position.after(2 * each), 2, range(min(threads, count // 8))) for each in range(passes))
        write(in_memory_order(mask), (each.transpose(0, 1) for each in pairs))
    else:
        busy = min(threads, count // width)
        write(in_memory_order(mask), (each[..., :width] for each in pieces(kept, position, passes, busy)))
    return (source * mask).mul_(1 / keep), mask


def _vector_width(source: Tensor) -> int:
    """How many elements CUDA loads at once. Their address must be aligned, and none may be left over."""
    width = _VECTOR_BYTES // source.element_size() if in_memory_order(source).is_contiguous() else 1
    while source.storage_offset() % width or source.numel() % width:
        width //= 2
    return width


def dropped_in_attention_(draw: Draw, target: Tensor, p: float = 0.5) -> Tensor:
    """Memory-efficient attention gives the scores consecutive numbers of one thread."""
    position, rounds = draw.stream.take(target.numel()), -(-target.numel() // 4)

    def dropped(position: Position, rounds: int, threads: range) -> Tensor:
        return draw.source.uniforms(position, rounds, threads, target.device) <= p

    write(target, pieces(dropped, position, rounds, 1))
    return target


def bernoulli(draw: Draw, chances: Tensor, out: Tensor) -> Tensor:
    return bernoulli_(draw, out if out.shape == chances.shape else out.resize_(chances.shape), chances)


def bernoulli_(draw: Draw, target: Tensor, chances: Tensor) -> Tensor:
    """Each thread serves four neighbours, and there are as many threads as that takes."""
    if not target.numel():
        return target
    if not chances.is_floating_point():
        raise RuntimeError(f"expected probabilities tensor to have floating type, got {chances.dtype}")
    chances = chances.to(torch.float64 if target.dtype == torch.float64 else torch.float32).to(target.device)
    if not ((chances >= 0) & (chances <= 1)).all():
        raise RuntimeError("Expected p_in >= 0 && p_in <= 1 to be true, but got false.")
    chances = chances.expand(target.shape)
    order = _shared_order(target, chances)
    position = draw.stream.take(_WORDS_FOR_BERNOULLI)

    def outcomes() -> Iterator[Tensor]:
        for number, part in enumerate(chances.permute(order).reshape(-1).split(4 * PIECE)):
            threads = range(number * PIECE, number * PIECE + -(-len(part) // 4))
            yield draw.source.uniforms(position, 1, threads, target.device).view(-1)[: len(part)] <= part

    write(target.permute(order), outcomes())
    return target


def _shared_order(*tensors: Tensor) -> list[int]:
    """Two dimensions change places if that brings some tensor nearer to its order in memory, and none further."""
    order, shape = list(range(tensors[0].dim())), tensors[0].shape
    for one, other in itertools.combinations(range(len(order)), 2):
        steps = [each.stride(order[other]) - each.stride(order[one]) for each in tensors]
        if shape[order[one]] > 1 and shape[order[other]] > 1 and max(steps) > 0 and min(steps) >= 0:
            order[one], order[other] = order[other], order[one]
    return order
