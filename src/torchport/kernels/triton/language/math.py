"""`triton.language.math`. Unlike Triton, these also take float16 and bfloat16."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchport.kernels.triton.engine import arithmetic, dtypes
from torchport.kernels.triton.engine.block import Block, aligned, elementwise
from torchport.kernels.triton.engine.casts import as_block, cast
from torchport.kernels.triton.engine.errors import CompilationError
from torchport.kernels.triton.language.elementwise import where

__all__ = """abs ceil cos div_rn erf exp exp2 fdiv floor fma log log2 rsqrt sigmoid sin sqrt sqrt_rn
umulhi""".split()  # noqa: SIM905


def of_floats(function: Callable[..., torch.Tensor], result: dtypes.dtype | None = None) -> Callable[..., Block]:
    """A function of blocks from one of tensors. The operands are promoted to one floating-point type."""

    def of_blocks(*args: Any, **named: Any) -> Block:
        blocks = [as_block(each) for each in (*args, *named.values())]
        dtype = functools.reduce(dtypes.promoted, [each.dtype for each in blocks])
        if not dtype.is_standard_floating():
            raise CompilationError(f"this function needs floating-point values, not {dtype}")
        return elementwise(function, result or dtype, *[cast(each, dtype) for each in blocks])

    return of_blocks


ceil, floor, cos, sin, erf = map(of_floats, (torch.ceil, torch.floor, torch.cos, torch.sin, torch.erf))
exp, exp2, log, log2 = map(of_floats, (torch.exp, torch.exp2, torch.log, torch.log2))
sqrt, rsqrt, sigmoid = map(of_floats, (torch.sqrt, torch.rsqrt, torch.sigmoid))
sqrt_rn = sqrt


def abs(x: Any) -> Block:
    x = as_block(x)
    if x.dtype.is_floating():
        return elementwise(torch.abs, x.dtype, x)
    return x if x.dtype.is_int_unsigned() else where(x < 0, -x, x)


def fdiv(x: Any, y: Any, ieee_rounding: bool = False) -> Block:
    return arithmetic.binary(arithmetic.DIVIDE, as_block(x), as_block(y))


def div_rn(x: Any, y: Any) -> Block:
    return fdiv(x, y)


def _fused(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
    """Adds back what the product and the sum lose (Dekker, 1971), since mps has no wider type."""
    mask = -1 << (12 if x.dtype is torch.float32 else 27)
    bits = torch.int32 if x.dtype is torch.float32 else torch.int64
    x_high, y_high = ((each.view(bits) & mask).view(x.dtype) for each in (x, y))
    x_low, y_low, product = x - x_high, y - y_high, x * y
    total = product + z
    taken = total - product
    lost = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    lost = lost + ((product - (total - taken)) + (z - taken))
    return torch.where(lost.isfinite() & (lost != 0), total + lost, total)


def fma(x: Any, y: Any, z: Any) -> Block:
    blocks = [as_block(each) for each in (x, y, z)]
    dtype = functools.reduce(dtypes.promoted, [each.dtype for each in blocks])
    if dtype is dtypes.float32 or dtype is dtypes.float64:
        return of_floats(_fused)(*blocks)
    x, y, z = (cast(each, dtypes.float32 if dtype.is_floating() else dtype) for each in blocks)
    return cast(x * y + z, dtype)


def umulhi(x: Any, y: Any) -> Block:
    """The upper half of the product of two integers, taken as unsigned."""
    x, y = as_block(x), as_block(y)
    dtype = dtypes.promoted(x.dtype, y.dtype)
    if not dtype.is_int() or dtype.primitive_bitwidth < 32:
        raise CompilationError(f"umulhi needs integers of 32 or 64 bits, not {dtype}")
    if dtype.primitive_bitwidth == 32:
        x, y = (cast(cast(each, dtypes.uint32), dtypes.int64) for each in (x, y))
        return cast((x * y) >> 32, dtype)
    x, y = aligned(cast(x, dtypes.uint64), cast(y, dtypes.uint64))
    a, b = (each.array().view(np.uint64).astype(object) for each in (x, y))
    return Block(((a * b) >> 64).astype(np.uint64).view(np.int64), dtype, x.shape)
