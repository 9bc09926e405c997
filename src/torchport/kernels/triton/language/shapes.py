"""Making blocks and rearranging them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchport.kernels.triton.engine import casts, dtypes
from torchport.kernels.triton.engine.block import Block, Shape, aligned, noted, of_tensor
from torchport.kernels.triton.engine.boxes import Box
from torchport.kernels.triton.engine.casts import as_block
from torchport.kernels.triton.engine.context import compute, now
from torchport.kernels.triton.engine.errors import CompilationError
from torchport.kernels.triton.engine.memory import in_one_space
from torchport.kernels.triton.engine.recording import crop

__all__ = """arange broadcast broadcast_to cast cat expand_dims flip full gather interleave join num_programs permute
program_id ravel reshape split squeeze to_tensor trans unsqueeze view zeros zeros_like""".split()  # noqa: SIM905


def program_id(axis: Any) -> Block:
    launch, axis = now.launch, _grid_axis(axis)
    grid, stride = launch.grid, launch.axis_strides[axis]
    ids = launch.programs // stride if stride > 1 else launch.programs
    if ids[-1] >= grid[axis]:
        ids = ids % grid[axis]
    if len(ids) == 1 or grid[axis] == 1 or (ids[0] == ids[-1] and (ids == ids[0]).all()):
        return Block(int(ids[0]), dtypes.int32)
    return Block(ids, dtypes.int32)


def num_programs(axis: Any) -> Block:
    return Block(now.launch.grid[_grid_axis(axis)], dtypes.int32)


def _grid_axis(axis: Any) -> int:
    if operator.index(axis) not in (0, 1, 2):
        raise CompilationError(f"a grid's axis is 0, 1 or 2, not {axis}")
    return operator.index(axis)


def _integers(args: tuple[Any, ...]) -> Shape:
    """Triton takes a shape either as one tuple or as separate arguments."""
    return tuple(map(operator.index, args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args))


def _shape(*args: Any) -> Shape:
    shape = _integers(args)
    if any(size <= 0 or size & (size - 1) for size in shape):
        raise CompilationError(f"each size of a block must be a power of 2, unlike those of {list(shape)}")
    return noted(shape)


def axis_of(x: Block, axis: Any) -> int:
    rank, axis = len(x.shape), operator.index(axis)
    if not -rank <= axis < rank:
        raise CompilationError(f"a value of type {x} has no axis {axis}")
    return axis % rank


def arange(start: Any, end: Any) -> Block:
    start = operator.index(start)
    shape = _shape(operator.index(end) - start)
    return Block(start, dtypes.int32, shape, (1,) if shape[0] > 1 else None)


def full(shape: Any, value: Any, dtype: dtypes.dtype) -> Block:
    return as_block(value, dtype.scalar).expanded(_shape(shape))


def zeros(shape: Any, dtype: dtypes.dtype) -> Block:
    return full(shape, 0, dtype)


def zeros_like(input: Block) -> Block:
    return as_block(0, input.dtype).expanded(input.shape)


def to_tensor(x: Any) -> Block:
    return as_block(x)


def cast(input: Any, dtype: Any, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> Block:
    if fp_downcast_rounding not in (None, "rtne", "rtz"):
        raise CompilationError(f"the rounding must be 'rtne' or 'rtz', not {fp_downcast_rounding!r}")
    if bitcast:
        return casts.bitcast(as_block(input), dtype.scalar)
    return casts.cast(as_block(input), dtype.scalar, fp_downcast_rounding == "rtz")


def broadcast_to(input: Any, *shape: Any, **named: Any) -> Block:
    return as_block(input).expanded(_shape(*shape, *named.values()))


def broadcast(input: Any, other: Any) -> tuple[Block, ...]:
    return tuple(aligned(as_block(input), as_block(other)))


def expand_dims(input: Any, axis: Any) -> Block:
    x, axes = as_block(input), _integers((axis,))
    rank = len(x.shape) + len(axes)
    new = {each % rank for each in axes if -rank <= each < rank}
    if len(new) < len(axes):
        raise CompilationError(f"the axes {list(axes)} are repeated or out of range")
    return x[tuple(None if each in new else slice(None) for each in range(rank))]


def unsqueeze(x: Block, dim: Any) -> Block:
    return expand_dims(x, dim)


def squeeze(x: Block, dim: Any) -> Block:
    axis = axis_of(x, dim)
    return reshape(x, x.shape[:axis] + x.shape[axis + 1 :])


def _rearranged(x: Block, of_array: Callable[..., Any], of_tensor_: Callable[..., Any], *args: Any) -> Block:
    """Integers and pointers that are on the host stay there."""
    if x.is_on_device or x.dtype.is_floating():
        return of_tensor(compute(of_tensor_, x.whole(), *args), x.dtype)
    array = x.array()
    array = of_array(np.broadcast_to(array, (len(array), *x.shape)), *args)
    return Block(array, x.dtype, array.shape[1:], None, x.memory)


def part(x: Block, axis: int, index: int | slice) -> Block:
    return _rearranged(x, operator.getitem, crop, (*[slice(None)] * (axis + 1), index))


def reshape(input: Block, *shape: Any, can_reorder: bool = False, **named: Any) -> Block:
    sizes = _shape(*shape, *named.values())
    if math.prod(sizes) != input.numel:
        raise CompilationError(f"{input} cannot be reshaped to {list(sizes)}")
    return input if sizes == input.shape else _rearranged(input, np.reshape, torch.reshape, (-1, *sizes))


view = reshape


def ravel(x: Block, can_reorder: bool = False) -> Block:
    return reshape(x, x.numel)


def permute(input: Block, *dims: Any, **named: Any) -> Block:
    axes = _integers((*dims, *named.values()))
    if sorted(axes) != list(range(len(input.shape))):
        raise CompilationError(f"{list(axes)} is no order of the axes of {input}")
    shape, order = tuple([input.shape[axis] for axis in axes]), (0, *[axis + 1 for axis in axes])
    if input.is_on_device:
        return Block(compute(torch.permute, input.base, order), input.dtype, shape)
    base = input.array() if type(input.base) is Box else input.base
    steps = input.steps and tuple([input.steps[axis] for axis in axes])
    return Block(base.transpose(order) if type(base) is np.ndarray else base, input.dtype, shape, steps, input.memory)


def trans(input: Block, *dims: Any, **named: Any) -> Block:
    rank = len(input.shape)
    return permute(input, *dims, **named) if dims or named else permute(input, *range(rank - 2), rank - 1, rank - 2)


def flip(x: Block, dim: Any = None) -> Block:
    return _rearranged(x, np.flip, torch.flip, (axis_of(x, -1 if dim is None else dim) + 1,))


def split(a: Block) -> tuple[Block, Block]:
    if a.shape[-1:] != (2,):
        raise CompilationError(f"the last size must be 2 to split {a}")
    return part(a, len(a.shape) - 1, 0), part(a, len(a.shape) - 1, 1)


def concatenated(a: Block, b: Block, axis: int) -> Block:
    if a.dtype is not b.dtype:
        raise CompilationError(f"{a} and {b} cannot be joined, because their types differ")
    if a.memory is None:
        return of_tensor(compute(_concatenate, a.whole(), b.whole(), axis + 1), a.dtype)
    a, b = in_one_space((a, b))
    arrays = [np.broadcast_to(each.array(), (len(now.launch.programs), *each.shape)) for each in (a, b)]
    array = np.concatenate(arrays, axis + 1)
    return Block(array, a.dtype, noted(array.shape[1:]), None, a.memory)


def _for_every_program(a: torch.Tensor, b: torch.Tensor) -> list[torch.Tensor]:
    return [each.expand(max(len(a), len(b)), *each.shape[1:]) for each in (a, b)]


def _concatenate(a: torch.Tensor, b: torch.Tensor, axis: int) -> torch.Tensor:
    return torch.cat(_for_every_program(a, b), axis)


def cat(input: Block, other: Block, can_reorder: bool = False, dim: Any = 0) -> Block:
    return concatenated(input, other, axis_of(input, dim))


def join(a: Any, b: Any) -> Block:
    a, b = (expand_dims(each, -1) for each in broadcast(a, b))
    return concatenated(a, b, len(a.shape) - 1)


def interleave(a: Any, b: Any) -> Block:
    pairs = join(a, b)
    return reshape(pairs, *pairs.shape[:-2], 2 * pairs.shape[-2]) if len(pairs.shape) > 1 else pairs


def gather(src: Block, index: Block, axis: Any) -> Block:
    if not index.dtype.is_int() or len(index.shape) != len(src.shape):
        raise CompilationError(f"{index} cannot index {src}")
    return of_tensor(compute(_gather, src.whole(), index.whole(), axis_of(src, axis) + 1), src.dtype)


def _gather(source: torch.Tensor, index: torch.Tensor, axis: int) -> torch.Tensor:
    source, index = _for_every_program(source, index)
    return source.gather(axis, index.long() & (source.shape[axis] - 1))  # a GPU gives some value for a wrong index
