"""Choosing, clamping, and the operators under their names."""

from __future__ import annotations

import enum
from typing import Any

import torch

from torchport.kernels.triton.engine import arithmetic, dtypes
from torchport.kernels.triton.engine.arithmetic import Operation, binary, common_type
from torchport.kernels.triton.engine.block import Block, elementwise
from torchport.kernels.triton.engine.casts import as_block, cast
from torchport.kernels.triton.engine.errors import CompilationError
from torchport.kernels.triton.engine.selection import select

__all__ = ["PropagateNan", "add", "cdiv", "clamp", "maximum", "minimum", "mul", "sub", "swizzle2d", "where"]


class PropagateNan(enum.Enum):
    NONE = 0
    ALL = 0xFFFF


def where(condition: Any, x: Any, y: Any) -> Block:
    pointers = [each.dtype for each in (x, y) if type(each) is Block and each.memory is not None]
    if pointers and (len(pointers) == 1 or pointers[0] is not pointers[1]):
        raise CompilationError(f"`where` cannot choose between {x} and {y}")
    dtype = pointers[0] if pointers else common_type(x, y)
    return select(as_block(condition, dtypes.int1), as_block(x, dtype), as_block(y, dtype))


def without_bfloat16(x: Any) -> Block:
    block = as_block(x)
    return cast(block, dtypes.float32) if block.dtype is dtypes.bfloat16 else block


def _extreme(operation: Operation, propagating: Any, x: Any, y: Any, propagate_nan: Any) -> Block:
    x, y = without_bfloat16(x), without_bfloat16(y)
    if propagate_nan is PropagateNan.ALL and (dtype := common_type(x, y)).is_floating():
        return elementwise(propagating, dtype, cast(x, dtype), cast(y, dtype))
    return binary(operation, x, y)


def maximum(x: Any, y: Any, propagate_nan: Any = PropagateNan.NONE) -> Block:
    return _extreme(arithmetic.MAXIMUM, torch.maximum, x, y, propagate_nan)


def minimum(x: Any, y: Any, propagate_nan: Any = PropagateNan.NONE) -> Block:
    return _extreme(arithmetic.MINIMUM, torch.minimum, x, y, propagate_nan)


def clamp(x: Any, min: Any, max: Any, propagate_nan: Any = PropagateNan.NONE) -> Block:
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


def add(x: Any, y: Any, sanitize_overflow: bool = True) -> Block:
    return binary(arithmetic.ADD, x, y)


def sub(x: Any, y: Any, sanitize_overflow: bool = True) -> Block:
    return binary(arithmetic.SUBTRACT, x, y)


def mul(x: Any, y: Any, sanitize_overflow: bool = True) -> Block:
    return binary(arithmetic.MULTIPLY, x, y)


def cdiv(x: Any, div: Any) -> Any:
    return (x + (div - 1)) // div


def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[Block, Block]:
    """Renumber a row-major grid so that it runs down the columns of each group of `size_g` rows."""
    number, group_size = as_block(i * size_j + j), size_g * size_j
    first_row, within = number // group_size * size_g, number % group_size
    height = minimum(size_i - first_row, size_g)
    return first_row + within % height, within // height
