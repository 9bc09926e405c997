"""`tl.dot`. float32 is multiplied in full, also where a GPU would use TF32."""

from __future__ import annotations

from typing import Any

import torch

from torchport.kernels.triton.engine import dtypes
from torchport.kernels.triton.engine.block import Block, of_tensor
from torchport.kernels.triton.engine.casts import cast
from torchport.kernels.triton.engine.context import compute
from torchport.kernels.triton.engine.errors import CompilationError

__all__ = ["dot"]

_EXACT_TERMS = 256  # float32 holds the sum of this many products of bytes exactly


def dot(
    input: Block,
    other: Block,
    acc: Block | None = None,
    input_precision: Any = None,
    allow_tf32: Any = None,
    max_num_imprecise_acc: Any = None,
    out_dtype: dtypes.dtype | None = None,
) -> Block:
    rank = len(input.shape)
    if rank < 2 or len(other.shape) != rank or (*input.shape[:-2], input.shape[-1]) != other.shape[:-1]:
        raise CompilationError(f"`dot` cannot multiply {input} by {other}")
    if input.dtype is not other.dtype and not (input.dtype.is_fp8() and other.dtype.is_fp8()):
        raise CompilationError(f"`dot` needs operands of one type, not {input.dtype} and {other.dtype}")
    if acc is not None and acc.shape != (*input.shape[:-1], other.shape[-1]):
        raise CompilationError(f"the product of {input} and {other} cannot be added to {acc}")
    dtype = _result_type(input.dtype, out_dtype or (dtypes.float32 if acc is None else acc.dtype))
    wide = dtypes.float64 if dtype is dtypes.float64 else dtypes.float32
    a, b = cast(input, wide).whole(), cast(other, wide).whole()
    if dtype is dtypes.int32:
        product = of_tensor(compute(_multiply_integers, a, b), dtype)
    elif acc is not None and acc.is_on_device and acc.dtype is wide and rank == 2:
        count = max(each.shape[0] for each in (a, b, acc.base))
        a, b = (
            each if each.shape[0] == count else compute(torch.Tensor.expand, each, (count, -1, -1)) for each in (a, b)
        )
        return cast(of_tensor(compute(torch.baddbmm, acc.base, a, b), wide), dtype)
    else:
        product = of_tensor(compute(torch.bmm if rank == 2 and a.shape[0] == b.shape[0] else torch.matmul, a, b), wide)
    return cast(product if acc is None else product + acc, dtype)


def _result_type(operand: dtypes.dtype, wanted: dtypes.dtype) -> dtypes.dtype:
    if operand.is_int():
        if operand.primitive_bitwidth != 8:
            raise CompilationError(f"`dot` takes integers of 8 bits, not {operand}")
        return dtypes.int32
    if operand is dtypes.float64:
        return operand
    return wanted if operand is dtypes.float16 or operand.is_fp8() else dtypes.float32


def _multiply_integers(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    pairs = zip(a.split(_EXACT_TERMS, -1), b.split(_EXACT_TERMS, -2), strict=True)
    first, *rest = ((left @ right).int() for left, right in pairs)
    return sum(rest, first)
