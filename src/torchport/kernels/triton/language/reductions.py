"""Reductions, scans and sorting."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from torchport.kernels.triton.engine import dtypes
from torchport.kernels.triton.engine.block import Block, aligned, elementwise, of_tensor
from torchport.kernels.triton.engine.casts import as_block, cast, wrapped_tensor
from torchport.kernels.triton.engine.context import compute, is_cpu
from torchport.kernels.triton.engine.errors import CompilationError
from torchport.kernels.triton.language import shapes
from torchport.kernels.triton.language.elementwise import without_bfloat16
from torchport.kernels.triton.language.lanes import apply_to_elements
from torchport.kernels.triton.language.shapes import axis_of, part

__all__ = """argmax argmin associative_scan bitonic_merge cumprod cumsum histogram max min reduce reduce_or softmax sort
sum topk xor_sum""".split()  # noqa: SIM905

Reducer = Callable[[torch.Tensor, int], torch.Tensor]


def _reduced(x: Block, axis: Any, keep_dims: bool, function: Reducer, dtype: dtypes.dtype) -> Block:
    if axis is None:
        rank = len(x.shape)
        result = _reduced(shapes.ravel(x), 0, False, function, dtype)
        return result[(None,) * rank] if keep_dims else result
    axis = axis_of(x, axis)
    result = of_tensor(wrapped_tensor(compute(function, x.whole(), axis + 1), dtype), dtype)
    return shapes.expand_dims(result, axis) if keep_dims else result


def _widened(x: Block, dtype: dtypes.dtype | None) -> Block:
    if dtype is None and x.dtype.is_int() and x.dtype.primitive_bitwidth < 32:
        dtype = dtypes.int32 if x.dtype.is_int_signed() else dtypes.uint32
    return as_block(x, dtype)


def _sum(values: torch.Tensor, axis: int) -> torch.Tensor:
    return values.sum(axis, dtype=values.dtype)


def sum(input: Any, axis: Any = None, keep_dims: bool = False, dtype: dtypes.dtype | None = None) -> Block:
    x = _widened(as_block(input), dtype)
    return _reduced(x, axis, keep_dims, _sum, x.dtype)


def _ignoring_nan(function: Reducer, worst: float, gives_index: bool) -> Reducer:
    def reducer(values: torch.Tensor, axis: int) -> torch.Tensor:
        if not values.is_floating_point():
            return function(values, axis)
        if is_cpu(values) and not gives_index and not math.isnan((found := function(values, axis)).max()):
            return found  # on the CPU, looking at the result costs no wait, and saves two passes
        is_nan = values.isnan()
        found = function(values.masked_fill(is_nan, worst), axis)
        return found if gives_index else found.masked_fill(is_nan.all(axis), math.nan)

    return reducer


def _in_signed_order(x: Block) -> Block:
    """uint64 is carried as int64. Flipping the top bit makes the two orders agree, and a second flip undoes that."""
    return x ^ (1 << 63) if x.dtype is dtypes.uint64 else x


def _as_compared(x: Block) -> Block:
    if x.dtype.primitive_bitwidth >= 32:
        return x
    return cast(x, dtypes.float32 if x.dtype.is_floating() else dtypes.int32)


def _extreme(of_values: Any, of_indices: Any, worst: float) -> tuple[Callable[..., Any], Callable[..., Block]]:
    find_value = _ignoring_nan(of_values, worst, False)
    find_index = _ignoring_nan(lambda values, axis: of_indices(values, axis).int(), worst, True)

    def index(input: Any, axis: Any, tie_break_left: bool = True, keep_dims: bool = False) -> Block:
        x = _widened(as_block(input), None)
        return _reduced(_in_signed_order(x), axis, keep_dims, find_index, dtypes.int32)

    def value(
        input: Any,
        axis: Any = None,
        return_indices: bool = False,
        return_indices_tie_break_left: bool = True,
        keep_dims: bool = False,
    ) -> Any:
        given = without_bfloat16(input)
        x = _as_compared(given)
        found = _in_signed_order(_reduced(_in_signed_order(x), axis, keep_dims, find_value, x.dtype))
        return (cast(found, given.dtype), index(x, axis, True, keep_dims)) if return_indices else found

    return value, index


max, argmax = _extreme(torch.amax, torch.argmax, -math.inf)
min, argmin = _extreme(torch.amin, torch.argmin, math.inf)


def softmax(x: Block, dim: Any = None, keep_dims: bool = False, ieee_rounding: bool = False) -> Block:
    """Without `keep_dims`, Triton broadcasts the maxima along the first axis whatever `dim` is. So does this."""
    dim = 0 if dim is None else dim
    shifted = x - max(x, dim, keep_dims=keep_dims)
    weights: Any = elementwise(torch.exp, shifted.dtype, shifted)
    return weights / sum(weights, dim, keep_dims)


def _blocks(values: Any) -> list[Block]:
    return aligned(*[as_block(each) for each in (values if isinstance(values, tuple) else (values,))])


def _combined(combine: Any, left: list[Block], right: list[Block]) -> list[Block]:
    return apply_to_elements(combine, aligned(*left, *right))


def _parts(blocks: list[Block], axis: int, index: int | slice) -> list[Block]:
    return [part(each, axis, index) for each in blocks]


def reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: bool = False) -> Any:
    """`combine_fn` is written for scalars, and is given whole halves of the blocks."""
    blocks = _blocks(input)
    rank = len(blocks[0].shape)
    if axis is None:
        blocks = [shapes.ravel(each) for each in blocks]
    along = 0 if axis is None else axis_of(blocks[0], axis)
    while blocks[0].shape[along] > 1:
        even, odd = (_parts(blocks, along, slice(start, None, 2)) for start in (0, 1))
        blocks = _combined(combine_fn, even, odd)
    if not keep_dims:
        blocks = _parts(blocks, along, 0)
    elif axis is None:
        blocks = [shapes.reshape(each, (1,) * rank) for each in blocks]
    return tuple(blocks) if isinstance(input, tuple) else blocks[0]


def xor_sum(input: Block, axis: Any = None, keep_dims: bool = False) -> Block:
    return reduce(input, axis, operator.xor, keep_dims)


def reduce_or(input: Block, axis: Any, keep_dims: bool = False) -> Block:
    return reduce(input, axis, operator.or_, keep_dims)


def associative_scan(input: Any, axis: Any, combine_fn: Any, reverse: bool = False) -> Any:
    blocks = _blocks(input)
    axis, gap = axis_of(blocks[0], axis), 1
    if reverse:
        blocks = [shapes.flip(each, axis) for each in blocks]
    while gap < blocks[0].shape[axis]:
        tails = _combined(combine_fn, _parts(blocks, axis, slice(-gap)), _parts(blocks, axis, slice(gap, None)))
        heads = _parts(blocks, axis, slice(gap))
        blocks, gap = [shapes.concatenated(*pair, axis) for pair in zip(heads, tails, strict=True)], 2 * gap
    if reverse:
        blocks = [shapes.flip(each, axis) for each in blocks]
    return tuple(blocks) if isinstance(input, tuple) else blocks[0]


def _accumulate(values: torch.Tensor, function: Any, axis: int, reverse: bool) -> torch.Tensor:
    if reverse:
        return function(values.flip(axis), axis, dtype=values.dtype).flip(axis)
    return function(values, axis, dtype=values.dtype)


def _running(function: Any, x: Block, axis: Any, reverse: bool) -> Block:
    tensor = compute(_accumulate, x.whole(), function, axis_of(x, axis) + 1, bool(reverse))
    return of_tensor(wrapped_tensor(tensor, x.dtype), x.dtype)


def cumsum(input: Block, axis: Any = 0, reverse: bool = False, dtype: dtypes.dtype | None = None) -> Block:
    return _running(torch.cumsum, _widened(without_bfloat16(input), dtype), axis, reverse)


def cumprod(input: Block, axis: Any = 0, reverse: bool = False) -> Block:
    if input.dtype.is_int():
        return associative_scan(input, axis, operator.mul, reverse)
    return _running(torch.cumprod, without_bfloat16(input), axis, reverse)


def _sort(values: torch.Tensor, axis: int, descending: bool) -> torch.Tensor:
    return values.sort(dim=axis, descending=descending).values


def sort(x: Block, dim: Any = None, descending: Any = False) -> Block:
    axis = axis_of(x, -1 if dim is None else dim)
    return _in_signed_order(of_tensor(compute(_sort, _in_signed_order(x).whole(), axis + 1, bool(descending)), x.dtype))


bitonic_merge = sort


def topk(x: Block, k: Any, dim: Any = None, descending: Any = True) -> Block:
    axis, count = axis_of(x, -1 if dim is None else dim), operator.index(k)
    return part(sort(_as_compared(x) if count < x.shape[axis] else x, dim, descending), axis, slice(count))


def _count(values: torch.Tensor, mask: torch.Tensor, bins: int) -> torch.Tensor:
    values = values.long()
    values, counts = torch.broadcast_tensors(values, (mask & (values >= 0) & (values < bins)).int())
    return counts.new_zeros(len(values), bins).scatter_add_(1, values.clamp(0, bins - 1), counts)


def histogram(input: Block, num_bins: Any, mask: Any = None) -> Block:
    if len(input.shape) != 1 or not input.dtype.is_int():
        raise CompilationError(f"a histogram needs one axis of integers, not {input}")
    kept = as_block(True if mask is None else mask, dtypes.int1).expanded(input.shape)
    return of_tensor(compute(_count, input.whole(), kept.tensor(), operator.index(num_bins)), dtypes.int32)
