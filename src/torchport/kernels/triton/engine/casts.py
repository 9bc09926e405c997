"""Making blocks of Python's numbers, and converting between types."""

from __future__ import annotations

import math
import numbers
import struct
from typing import Any

import numpy as np
import torch

from torchport.kernels.triton.engine import dtypes, float8
from torchport.kernels.triton.engine.block import NUMBERS, Block
from torchport.kernels.triton.engine.constants import plain
from torchport.kernels.triton.engine.context import compute, converted, upload
from torchport.kernels.triton.engine.dtypes import BOOL, FLOAT, INTEGER, POINTER
from torchport.kernels.triton.engine.errors import CompilationError, KernelFault, NotCovered

_SATURATED_AS = {dtypes.int8: dtypes.int16, dtypes.uint8: dtypes.uint16}  # a GPU has no registers of one byte
_SAME_WIDTH = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_block(value: Any, dtype: dtypes.dtype | None = None) -> Block:
    if type(value) is Block:
        return value if dtype is None or value.dtype is dtype else cast(value, dtype)
    if type(value) not in NUMBERS:
        value = plain(value)
        if not isinstance(value, numbers.Real):
            raise CompilationError(f"a number or a block is needed, not {value!r}")
        if type(value) is not bool:
            value = int(value) if isinstance(value, numbers.Integral) else float(value)
    dtype = dtype or dtypes.type_of_literal(value)
    if dtype.category == FLOAT and dtype.primitive_bitwidth == 8:
        return cast(as_block(value, dtypes.float32), dtype)
    return Block(nearest(value, dtype), dtype)


def nearest(number: Any, dtype: dtypes.dtype) -> Any:
    """A Python number as the type holds it."""
    if dtype.category == INTEGER:
        if type(number) is float:
            limits = _SATURATED_AS.get(dtype, dtype)
            number = (
                _integer_of_nan(limits, False)
                if math.isnan(number)
                else max(limits.lowest, min(number, limits.highest))
            )
        return (int(number) - dtype.lowest) % (1 << dtype.primitive_bitwidth) + dtype.lowest
    if dtype.category == BOOL:
        return bool(number)
    if dtype.category == POINTER:
        raise NotCovered("a pointer made from a raw address cannot be followed")
    if dtype is dtypes.float64 or not math.isfinite(number):
        return float(number)
    try:
        if dtype is dtypes.float16:
            return struct.unpack("<e", struct.pack("<e", float(number)))[0]
        packed = struct.pack("<f", number)
    except OverflowError:
        return math.copysign(math.inf, number)
    if dtype is dtypes.bfloat16:
        bits = int.from_bytes(packed, "little")
        packed = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).to_bytes(4, "little")
    return struct.unpack("<f", packed)[0]


def wrapped_array(array: np.ndarray, dtype: dtypes.dtype) -> np.ndarray:
    if dtype.primitive_bitwidth == 64:
        return array
    return array.astype(dtype.name).astype(np.int64)


def wrapped_tensor(tensor: torch.Tensor, dtype: dtypes.dtype) -> torch.Tensor:
    if dtype is dtypes.uint32 or dtype is dtypes.uint16:
        return compute(torch.bitwise_and, tensor, dtype.highest)
    return tensor


def fits(span: tuple[int, int], dtype: dtypes.dtype) -> bool:
    return dtype.lowest <= span[0] and span[1] <= dtype.highest and span[1] < 1 << 63


def decoded(raw: torch.Tensor, dtype: dtypes.dtype) -> torch.Tensor:
    """From the type in memory to the type in computations."""
    if dtype.stored is dtype.carrier:
        return raw
    if dtype.category == FLOAT:
        return float8.decoded(raw, dtype)
    return wrapped_tensor(converted(raw, dtype.carrier), dtype)


def encoded(values: torch.Tensor, dtype: dtypes.dtype) -> torch.Tensor:
    if dtype.stored is dtype.carrier:
        return values
    return compute(float8.encode, values, dtype) if dtype.category == FLOAT else converted(values, dtype.stored)


def cast(value: Block, dtype: dtypes.dtype, toward_zero: bool = False) -> Block:
    old = value.dtype
    if dtype is old:
        return value
    if POINTER in (old.category, dtype.category):
        return _cast_pointer(value, dtype)
    toward_zero = toward_zero and old.category == FLOAT and dtype.primitive_bitwidth < old.primitive_bitwidth
    if value.is_uniform and not toward_zero and not dtype.is_fp8():
        return Block(nearest(value.base, dtype), dtype, value.shape)
    if not value.is_on_device and old.category != FLOAT and dtype.category != FLOAT:
        return _cast_on_host(value, dtype)
    if dtype.category == FLOAT:
        tensor = _to_float(value, dtype, toward_zero)
    elif old.category == FLOAT and dtype.category == INTEGER:
        tensor = wrapped_tensor(compute(_float_to_integer, value.tensor(), dtype), dtype)
    else:
        tensor = wrapped_tensor(converted(value.tensor(), dtype.carrier), dtype)
    return Block(tensor, dtype, value.shape)


def _cast_on_host(value: Block, dtype: dtypes.dtype) -> Block:
    if dtype.category == BOOL:
        return Block(value.array() != 0, dtype, value.shape)
    if value.dtype.category == INTEGER and fits(value.span(), dtype):
        made = Block(value.base, dtype, value.shape, value.steps)
        made.known_span = value.known_span
        return made
    return Block(wrapped_array(value.array().astype(np.int64), dtype), dtype, value.shape)


def _to_float(value: Block, dtype: dtypes.dtype, toward_zero: bool) -> torch.Tensor:
    if value.dtype is dtypes.uint64:
        wide = np.float64 if dtype is dtypes.float64 else np.float32
        tensor = upload(value.array().view(np.uint64).astype(wide))
    else:
        tensor = value.tensor()
    if dtype.is_fp8():
        return compute(float8.round_to, converted(tensor, torch.float32), dtype, toward_zero)
    return compute(_truncate_float, tensor, dtype.carrier) if toward_zero else converted(tensor, dtype.carrier)


def _truncate_float(values: torch.Tensor, carrier: torch.dtype) -> torch.Tensor:
    rounded = values.to(carrier)
    bits = rounded.view(_SAME_WIDTH[carrier.itemsize])
    return (bits - (rounded.to(values.dtype).abs() > values.abs()).to(bits.dtype)).view(carrier)


def _float_to_integer(values: torch.Tensor, dtype: dtypes.dtype) -> torch.Tensor:
    """A GPU saturates. NaN gives 0, or just the top bit if either type has 64 bits. torch leaves both undefined."""
    limits = _SATURATED_AS.get(dtype, dtype)
    of_nan = _integer_of_nan(limits, values.dtype is torch.float64)
    values = (values if values.dtype is torch.float64 else values.float()).nan_to_num(float(of_nan))
    end = float(limits.highest + 1)
    inside = values.clamp(float(limits.lowest), end * (1 - torch.finfo(values.dtype).eps / 2))
    if dtype is dtypes.uint64:
        return torch.where(inside < end / 2, inside, inside - end).long().masked_fill(values >= end, -1)
    return inside.to(limits.carrier).masked_fill(values >= end, limits.highest).to(dtype.carrier)


def _integer_of_nan(dtype: dtypes.dtype, is_double: bool) -> int:
    bits = dtype.primitive_bitwidth
    return nearest(1 << (bits - 1), dtype) if is_double or bits == 64 else 0


def bitcast(value: Block, dtype: dtypes.dtype) -> Block:
    old = value.dtype
    if old.primitive_bitwidth != dtype.primitive_bitwidth:
        raise CompilationError(f"{old} cannot be bitcast to {dtype}, which has another width")
    if dtype is old or FLOAT not in (old.category, dtype.category):
        return cast(value, dtype)
    raw = converted(encoded(value.tensor(), old), dtype.stored, is_bitcast=True)
    return Block(decoded(raw, dtype), dtype, value.shape)


def _cast_pointer(value: Block, dtype: dtypes.dtype) -> Block:
    if dtype.category == BOOL:
        return Block(True, dtype, value.shape)
    if value.dtype.category != dtype.category:
        raise NotCovered("a raw address cannot be made from a pointer, or followed")
    if type(value.memory) is tuple:
        raise NotCovered("a pointer that may point into several tensors cannot be cast")
    old, new = value.dtype.element_ty.itemsize, dtype.element_ty.itemsize
    base, steps = value.base, value.steps
    if np.any(base * old % new) or any(step * old % new for step in steps or ()):
        raise KernelFault(f"a pointer is not aligned for {dtype.element_ty}")
    steps = steps and tuple(step * old // new for step in steps)
    return Block(base * old // new, dtype, value.shape, steps, value.memory.viewed_as(dtype.element_ty))
