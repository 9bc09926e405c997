"""The binary operators, with Triton's types: on Python numbers, on the host or on the device."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from torchport.kernels.triton.engine import dtypes, indices
from torchport.kernels.triton.engine.block import NUMBERS, Block, aligned, common_shape, signed
from torchport.kernels.triton.engine.boxes import Box
from torchport.kernels.triton.engine.casts import as_block, cast, nearest, wrapped_array, wrapped_tensor
from torchport.kernels.triton.engine.constants import plain
from torchport.kernels.triton.engine.context import compute, is_cpu
from torchport.kernels.triton.engine.dtypes import BOOL, FLOAT, INTEGER, POINTER
from torchport.kernels.triton.engine.errors import CompilationError, NotCovered

_FEW = 2048


class Operation(NamedTuple):
    symbol: str
    of_numbers: Callable[[Any, Any], Any]
    of_arrays: Callable[[Any, Any], Any]
    of_tensors: Callable[[Any, Any], torch.Tensor]  # the second operand may be a Python number
    commutes: bool = False
    compares: bool = False
    takes_floats: bool = True
    ignores_sign: bool = False  # so that int64 gives the right bits for uint64


def _quotient_of_numbers(a: int, b: int) -> int:
    return abs(a) // abs(b or 1) * (1 if (a < 0) == (b < 0) else -1)


def _remainder_of_numbers(a: Any, b: Any) -> Any:
    if type(a) is float:
        return math.fmod(a, b) if b and math.isfinite(a) else math.nan
    return a - _quotient_of_numbers(a, b) * (b or 1)


def _ratio_of_numbers(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


# Lanes that a mask leaves out may divide by zero. A GPU gives them some value, and does not stop.
def _quotient_of_arrays(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    b = b + (b == 0)
    return a // b if a.min() >= 0 and b.min() > 0 else (a - np.fmod(a, b)) // b


def _remainder_of_arrays(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.fmod(a, b + (b == 0))


def _quotient_of_tensors(a: torch.Tensor, b: Any) -> torch.Tensor:
    if type(b) is int:
        return -a if b == -1 else torch.div(a, b or 1, rounding_mode="trunc")
    if b.dtype is torch.uint8:
        return torch.div(a, b.clamp(min=1), rounding_mode="trunc")
    negates = b == -1  # the lowest integer divided by -1 traps on x86
    return torch.where(negates, -a, torch.div(a, b.masked_fill(negates | (b == 0), 1), rounding_mode="trunc"))


def _remainder_of_tensors(a: torch.Tensor, b: Any) -> torch.Tensor:
    return torch.fmod(a, b) if a.is_floating_point() else a - _quotient_of_tensors(a, b) * b


def _extreme(symbol: str, of_numbers: Any, of_arrays: Any, of_integers: Any, of_floats: Any, bound: str) -> Operation:
    """`maximum` and `minimum` ignore a NaN. torch's `fmax` does too, but is slow on the CPU."""

    def of_tensors(a: torch.Tensor, b: Any) -> torch.Tensor:
        if isinstance(b, torch.Tensor):
            if not a.is_floating_point():
                return of_integers(a, b)
            if a.numel() > _FEW and is_cpu(a) and not (result := of_integers(a, b)).sum().isnan():
                return result
            return of_floats(a, b)
        if b != b:
            return a
        clamped = a.clamp(**{bound: b})
        return clamped.nan_to_num(b, math.inf, -math.inf) if a.is_floating_point() else clamped

    return Operation(symbol, lambda a, b: b if a != a else of_numbers(a, b), of_arrays, of_tensors, commutes=True)


def _plain(symbol: str, function: Any, of_tensors: Any, **traits: bool) -> Operation:
    return Operation(symbol, function, function, of_tensors, **traits)


_BITWISE = {"commutes": True, "takes_floats": False, "ignores_sign": True}
ADD = _plain("+", operator.add, torch.add, commutes=True, ignores_sign=True)
SUBTRACT = _plain("-", operator.sub, torch.sub, ignores_sign=True)
MULTIPLY = _plain("*", operator.mul, torch.mul, commutes=True, ignores_sign=True)
DIVIDE = _plain("/", _ratio_of_numbers, torch.div)
QUOTIENT = Operation("//", _quotient_of_numbers, _quotient_of_arrays, _quotient_of_tensors, takes_floats=False)
REMAINDER = Operation("%", _remainder_of_numbers, _remainder_of_arrays, _remainder_of_tensors)
AND = _plain("&", operator.and_, torch.bitwise_and, **_BITWISE)
OR = _plain("|", operator.or_, torch.bitwise_or, **_BITWISE)
XOR = _plain("^", operator.xor, torch.bitwise_xor, **_BITWISE)
LEFT = Operation("<<", lambda a, b: a << min(b % 2**32, 64), np.left_shift, operator.lshift, False, False, False, True)
RIGHT = Operation(">>", lambda a, b: a >> min(b % 2**32, 64), np.right_shift, operator.rshift, takes_floats=False)
LESS = _plain("<", operator.lt, torch.lt, compares=True)
AT_MOST = _plain("<=", operator.le, torch.le, compares=True)
GREATER = _plain(">", operator.gt, torch.gt, compares=True)
AT_LEAST = _plain(">=", operator.ge, torch.ge, compares=True)
EQUAL = _plain("==", operator.eq, torch.eq, compares=True, commutes=True, ignores_sign=True)
UNEQUAL = _plain("!=", operator.ne, torch.ne, compares=True, commutes=True, ignores_sign=True)
MAXIMUM = _extreme("maximum", max, np.maximum, torch.maximum, torch.fmax, "min")
MINIMUM = _extreme("minimum", min, np.minimum, torch.minimum, torch.fmin, "max")

_ORDERINGS = {">=": (False, 0), ">": (False, 1), "<=": (True, 0), "<": (True, 1)}  # is it reversed; its margin
_INDEX_TYPES = (dtypes.int32, dtypes.int64)
_ON_ONE_BIT = {"+": XOR, "-": XOR, "*": AND, "maximum": OR, "minimum": AND}


def _literal_type(value: Any) -> dtypes.dtype:
    return dtypes.type_of_literal(value) if type(value) in NUMBERS else as_block(value).dtype


def common_type(a: Any, b: Any) -> dtypes.dtype:
    """A literal takes the other operand's type, unless it is of a higher kind. An argument is no literal."""
    a_is_block, b_is_block = type(a) is Block, type(b) is Block
    a_type, b_type = a.dtype if a_is_block else _literal_type(a), b.dtype if b_is_block else _literal_type(b)
    if a_is_block != b_is_block:
        literal, other = (b_type, a_type) if a_is_block else (a_type, b_type)
        if literal.category <= other.category:
            return other
    return dtypes.promoted(a_type, b_type)


def binary(operation: Operation, a: Any, b: Any) -> Block:
    if type(a) is Block and (dtype := a.dtype) in _INDEX_TYPES and operation is not DIVIDE:  # most calls, made short
        if type(b) is int and -(1 << 31) <= b < 1 << 31:
            return _of_indices(operation, a, Block(b, dtype, a.shape))
        if type(b) is Block and b.dtype is dtype:
            return _of_indices(operation, *((a, b) if a.shape == b.shape else aligned(a, b)))
    if (type(a) is Block and a.memory is not None) or (type(b) is Block and b.memory is not None):
        return _with_pointer(operation, as_block(a), as_block(b))
    if operation.compares:
        a, b = as_block(a), as_block(b)
    dtype = common_type(a, b)
    if operation is DIVIDE or operation is REMAINDER:
        if dtype.primitive_bitwidth < 32 if dtype.category == FLOAT else operation is DIVIDE:
            dtype = dtypes.float32
    elif dtype.category == FLOAT and not operation.takes_floats:
        raise CompilationError(f"`{operation.symbol}` needs integers, not {dtype}")
    if operation is RIGHT and type(a) is Block and a.dtype.is_int_signed() != dtype.is_int_signed():
        # The shift is arithmetic if the left operand is signed, whatever the result's type.
        other_sign = dtypes.dtype(dtype.name[1:] if dtype.lowest == 0 else f"u{dtype.name}")
        return cast(binary(RIGHT, cast(cast(a, dtype), other_sign), as_block(b, other_sign)), dtype)
    a, b = _operand(a, dtype), _operand(b, dtype)
    if a.shape != b.shape:
        shape = common_shape(a.shape, b.shape)
        a, b = a.expanded(shape), b.expanded(shape)
    return _apply(operation, a, b, dtype)


def _of_indices(operation: Operation, a: Block, b: Block) -> Block:
    if type(a.base) is int and type(b.base) is int and a.steps is None and b.steps is None:
        number = operation.of_numbers(a.base, b.base)
        if operation.compares:
            return Block(number, dtypes.int1, a.shape)
        return Block(number if -(1 << 31) <= number < 1 << 31 else nearest(number, a.dtype), a.dtype, a.shape)
    return _apply(operation, a, b, a.dtype)


def _operand(value: Any, dtype: dtypes.dtype) -> Block:
    if type(value) is not Block and dtype.category == INTEGER and not dtype.lowest <= plain(value) <= dtype.highest:
        raise CompilationError(f"the literal {value} is outside the range of {dtype}")
    return as_block(value, dtype)


def _apply(operation: Operation, a: Block, b: Block, dtype: dtypes.dtype) -> Block:
    result = dtypes.int1 if operation.compares else dtype
    if dtype.category == BOOL and not operation.compares:
        operation = _ON_ONE_BIT.get(operation.symbol, operation)
        if not operation.commutes:
            return cast(_apply(operation, cast(a, dtypes.uint8), cast(b, dtypes.uint8), dtypes.uint8), dtype)
    elif dtype.category == FLOAT and dtype.primitive_bitwidth == 8:
        wide = _apply(operation, cast(a, dtypes.float32), cast(b, dtypes.float32), dtypes.float32)
        return cast(wide, result)
    if a.is_uniform:
        if b.is_uniform:
            return Block(nearest(operation.of_numbers(a.base, b.base), result), result, a.shape)
        if operation.commutes:
            a, b = b, a
    if b.is_uniform and (known := _identity(operation, a, b)) is not None:
        return known
    if dtype.category != FLOAT:
        if dtype is dtypes.uint64 and not operation.ignores_sign:
            a, b = a.to_host(), b.to_host()
        if not a.is_on_device and not b.is_on_device:
            return _on_host(operation, a, b, result)
    second = signed(b.base) if b.is_uniform and dtype.category != BOOL else b.tensor()
    return Block(wrapped_tensor(compute(operation.of_tensors, a.tensor(), second), result), result, a.shape)


def _identity(operation: Operation, a: Block, b: Block) -> Block | None:
    """Adding to an accumulator of zeros keeps the sign of a negative zero, unlike a GPU."""
    if a.dtype.category == BOOL and (operation is AND or operation is OR):
        return a if b.base == (operation is AND) else b
    if b.base == 1 and (operation is MULTIPLY or operation is DIVIDE or operation is QUOTIENT):
        return a
    return a if b.base == 0 and operation is ADD else None


def _on_host(operation: Operation, a: Block, b: Block, result: dtypes.dtype) -> Block:
    dtype = a.dtype
    if dtype.category == INTEGER and (made := _keeping_steps(operation, a, b)) is not None:
        return made
    if operation is AND and Box in (type(a.base), type(b.base)):
        first, second = indices.as_box(a), indices.as_box(b)
        if first is not None and second is not None:
            return Block(first.intersection(second), result, a.shape)
    x, y = a.array(), b.array()
    if dtype is dtypes.uint64:
        x, y = x.view(np.uint64), y.view(np.uint64)
    with np.errstate(all="ignore"):
        array = operation.of_arrays(x, y)
    if result.category == INTEGER:
        array = wrapped_array(array.view(np.int64), result)
    return Block(array, result, a.shape)


def _keeping_steps(operation: Operation, a: Block, b: Block) -> Block | None:
    if operation is ADD or operation is SUBTRACT:
        return indices.added(a, b, operation is SUBTRACT)
    if operation.symbol in _ORDERINGS:
        is_reversed, margin = _ORDERINGS[operation.symbol]
        return indices.at_least(b, a, margin) if is_reversed else indices.at_least(a, b, margin)
    if not b.is_uniform:
        return None
    if operation is MULTIPLY:
        return indices.scaled(a, b.base)
    if operation is LEFT and 0 <= b.base < 63:
        return indices.scaled(a, 1 << b.base)
    if a.steps and (operation is QUOTIENT or operation is REMAINDER):
        return indices.divided(a, b.base, operation is REMAINDER)
    return None


def _with_pointer(operation: Operation, a: Block, b: Block) -> Block:
    if operation is ADD and a.dtype.category != POINTER:
        a, b = b, a
    if operation.compares and a.dtype is b.dtype:
        if a.memory is not b.memory:
            raise NotCovered("pointers into different tensors cannot be compared")
        return binary(operation, *(Block(each.base, dtypes.int64, each.shape, each.steps) for each in (a, b)))
    if not (operation is ADD or operation is SUBTRACT) or not b.dtype.is_int():
        raise CompilationError(f"`{operation.symbol}` cannot combine {a.dtype} and {b.dtype}")
    b = b.to_host()
    if b.dtype.category == BOOL:
        b = cast(b, dtypes.int64)
    shape = common_shape(a.shape, b.shape)
    a, b = a.expanded(shape), b.expanded(shape)
    moved = indices.added(a, b, operation is SUBTRACT)
    if moved is None:
        return Block(operation.of_arrays(a.array(), b.array()), a.dtype, shape, None, a.memory)
    return moved
