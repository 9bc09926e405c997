"""`tl.dot` and `tl.dot_scaled`. float32 is multiplied in full, also where a GPU would use TF32."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from torchport.kernels.triton.engine import dtypes
from torchport.kernels.triton.engine.block import Block, of_tensor
from torchport.kernels.triton.engine.casts import bitcast, cast
from torchport.kernels.triton.engine.context import compute, upload
from torchport.kernels.triton.engine.errors import CompilationError
from torchport.kernels.triton.engine.float8 import look_up
from torchport.kernels.triton.language import shapes

__all__ = ["dot", "dot_scaled"]

_FORMATS = {"e4m3": dtypes.float8e4nv, "e5m2": dtypes.float8e5, "bf16": dtypes.bfloat16, "fp16": dtypes.float16}
_E2M1 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).astype(np.float32).ravel()
_E8M0 = np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32)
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


def _unpacked(x: Block, format: str, axis: int) -> Block:
    """An operand of `dot_scaled` in float32. e2m1 has two values in each byte along `axis`, low half first."""
    if format == "e2m1":
        codes = shapes.join(x & 15, (x >> 4) & 15)
        if axis < len(x.shape) - 1:
            codes = shapes.trans(codes)
        codes = shapes.reshape(codes, [size * (1 + (each == axis)) for each, size in enumerate(x.shape)])
        return Block(compute(look_up, upload(_E2M1), codes.tensor()), dtypes.float32, codes.shape)
    if format not in _FORMATS:
        raise CompilationError(f"`dot_scaled` has no format {format!r}")
    return cast(x if x.dtype.is_floating() else bitcast(x, _FORMATS[format]), dtypes.float32)


def _scaled(x: Block, scales: Block | None) -> Block:
    """Each scale serves a group along the last axis. An integer is an exponent, with 255 for NaN."""
    if scales is None:
        return x
    if scales.dtype.is_int():
        factors = Block(
            compute(look_up, upload(_E8M0), (cast(scales, dtypes.uint8)).tensor()), dtypes.float32, scales.shape
        )
    else:
        factors = cast(scales, dtypes.float32)
    groups = shapes.reshape(x, *scales.shape, x.shape[-1] // scales.shape[-1])
    return shapes.reshape(groups * shapes.expand_dims(factors, -1), x.shape)


def dot_scaled(
    lhs: Block,
    lhs_scale: Block | None,
    lhs_format: str,
    rhs: Block,
    rhs_scale: Block | None,
    rhs_format: str,
    acc: Block | None = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: dtypes.dtype = dtypes.float32,
) -> Block:
    last = len(lhs.shape) - 1
    left = _scaled(_unpacked(lhs, lhs_format, last if lhs_k_pack else last - 1), lhs_scale)
    right = _scaled(shapes.trans(_unpacked(rhs, rhs_format, last - 1 if rhs_k_pack else last)), rhs_scale)
    return dot(left, shapes.trans(right), acc)
