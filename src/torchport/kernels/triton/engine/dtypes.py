"""Triton's types, under its own lower-case names, and its rules of promotion."""

from __future__ import annotations

import enum
import functools
import math
from typing import Any

import torch

from torchport.kernels.triton.engine.errors import CompilationError

BOOL, INTEGER, FLOAT, POINTER = range(4)  # the kinds, in the order in which they promote

# The bits of the significand and the bias of the exponent.
_FLOATS = {
    "fp8e4b15": (3, 15),
    "fp8e4nv": (3, 7),
    "fp8e4b8": (3, 8),
    "fp8e5": (2, 15),
    "fp8e5b16": (2, 16),
    "fp16": (10, 15),
    "bf16": (7, 127),
    "fp32": (23, 127),
    "fp64": (52, 1023),
}
# torch has few ops for wide unsigned integers, and mps has none for float8: (in memory, in a computation).
_BORROWED = {
    "int1": (torch.bool, torch.bool),
    "uint16": (torch.int16, torch.int64),
    "uint32": (torch.int32, torch.int64),
    "uint64": (torch.int64, torch.int64),
    "bf16": (torch.bfloat16, torch.bfloat16),
    "void": (torch.bool, torch.bool),
    **{name: (torch.uint8, torch.float16) for name in _FLOATS if name.startswith("fp8")},
}
NAMED: dict[str, dtype] = {}


class dtype:
    """There is one object for each name, so the engine compares types with `is`."""

    SINT_TYPES = ["int8", "int16", "int32", "int64"]
    UINT_TYPES = ["int1", "uint8", "uint16", "uint32", "uint64"]
    FP_TYPES = list(_FLOATS)
    STANDARD_FP_TYPES = ["fp16", "bf16", "fp32", "fp64"]
    SIGNEDNESS = enum.Enum("SIGNEDNESS", {"SIGNED": 0, "UNSIGNED": 1})

    name: str
    category: int
    primitive_bitwidth: int
    stored: torch.dtype
    carrier: torch.dtype
    lowest: int = -(2**63)
    highest: int = 2**63 - 1
    element_ty: dtype

    def __new__(cls, name: str) -> dtype:
        if name not in NAMED:
            if name not in (*cls.SINT_TYPES, *cls.UINT_TYPES, *cls.FP_TYPES, "void"):
                raise ValueError(f"Triton has no type named {name!r}")
            NAMED[name] = super().__new__(cls)
            NAMED[name]._describe(name)
        return NAMED[name]

    def _describe(self, name: str) -> None:
        native = getattr(torch, name.replace("fp", "float"), torch.bool)
        self.name, (self.stored, self.carrier) = name, _BORROWED.get(name, (native, native))
        self.itemsize = self.stored.itemsize
        self.primitive_bitwidth = bits = 1 if self.stored is torch.bool else 8 * self.itemsize
        if name in _FLOATS:
            self.category, (self.fp_mantissa_width, self.exponent_bias) = FLOAT, _FLOATS[name]
        else:
            self.category, self.int_bitwidth = BOOL if bits == 1 else INTEGER, bits
            self.lowest = -(2 ** (bits - 1)) if name in self.SINT_TYPES else 0
            self.highest = self.lowest + 2**bits - 1
            self.int_signedness = self.SIGNEDNESS(int(self.lowest == 0))

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self.name,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"triton.language.{self.codegen_name()}"

    def __getattr__(self, name: str) -> Any:
        """`is_fp16()`, `is_int32()` and the others that ask for one type."""
        if name.startswith("is_") and name[3:] in NAMED:
            return lambda: self.name == name[3:]
        raise AttributeError(f"the type {self.name} has no attribute {name!r}")

    @property
    def scalar(self) -> dtype:
        return self

    def codegen_name(self) -> str:
        return self.name.replace("fp", "float").replace("bf", "bfloat")

    def is_floating(self) -> bool:
        return self.category == FLOAT

    def is_standard_floating(self) -> bool:
        return self.name in self.STANDARD_FP_TYPES

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_int(self) -> bool:
        return self.category <= INTEGER

    def is_int_signed(self) -> bool:
        return self.name in self.SINT_TYPES

    def is_int_unsigned(self) -> bool:
        return self.name in self.UINT_TYPES

    def is_bool(self) -> bool:
        return self.name == "int1"

    def is_ptr(self) -> bool:
        return self.category == POINTER

    def is_block(self) -> bool:
        return False

    def is_const(self) -> bool:
        return False

    def get_int_min_value(self) -> int:
        return self.lowest

    def get_int_max_value(self) -> int:
        return self.highest


class pointer_type(dtype):
    def __new__(cls, element_ty: Any, address_space: int = 1, const: bool = False) -> pointer_type:
        return _pointer_to(element_ty)

    def __reduce__(self) -> tuple[Any, ...]:
        return pointer_type, (self.element_ty,)


@functools.cache
def _pointer_to(element: Any) -> pointer_type:
    made = object.__new__(pointer_type)
    made.name, made.category, made.element_ty = f"pointer<{element}>", POINTER, element
    made.primitive_bitwidth, made.stored, made.carrier = 64, torch.int64, torch.int64
    return made


class block_type:
    """What `x.type` is for a block."""

    def __init__(self, element_ty: dtype, shape: Any) -> None:
        self.element_ty = self.scalar = element_ty
        self.shape = tuple(shape)
        self.numel = math.prod(self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, block_type) and (self.scalar, self.shape) == (other.scalar, other.shape)

    def __hash__(self) -> int:
        return hash((self.scalar, self.shape))

    def __repr__(self) -> str:
        return f"<{self.shape}, {self.scalar}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("is_"):
            return lambda: name == "is_block"
        raise AttributeError(f"a block's type has no attribute {name!r}")

    def get_block_shapes(self) -> tuple[int, ...]:
        return self.shape


int1, uint8, uint16, uint32, uint64 = map(dtype, dtype.UINT_TYPES)
int8, int16, int32, int64 = map(dtype, dtype.SINT_TYPES)
float8e4b15, float8e4nv, float8e4b8, float8e5, float8e5b16, float16, bfloat16, float32, float64 = map(dtype, _FLOATS)
void = dtype("void")

OF_TORCH: dict[torch.dtype, dtype] = {
    torch.bool: int1,
    torch.float8_e4m3fn: float8e4nv,
    torch.float8_e5m2: float8e5,
    **{getattr(torch, each.codegen_name()): each for each in (float16, bfloat16, float32, float64)},
    **{getattr(torch, each.name): each for each in (int8, int16, int32, int64, uint8, uint16, uint32, uint64)},
}


def type_of_literal(number: float) -> dtype:
    if isinstance(number, float):
        return float64 if 0 < abs(number) < 2.0**-126 or 2.0**128 - 2.0**104 < abs(number) < math.inf else float32
    if isinstance(number, bool):
        return int1
    for each in (int32, uint32, int64, uint64):
        if each.lowest <= number <= each.highest:
            return each
    raise CompilationError(f"the integer {number} does not fit in 64 bits")


@functools.cache
def promoted(a: dtype, b: dtype) -> dtype:
    """The type in which two values that are not literals are combined."""
    if a is b:
        return a
    for wide in (float64, float32, float16):
        if wide in (a, b):
            return wide
    if bfloat16 in (a, b):
        return float32
    if a.is_fp8() and b.is_fp8():
        return float16
    if not (a.is_int() and b.is_int()):
        raise CompilationError(f"{a} and {b} cannot be combined without a cast")
    return max(a, b, key=lambda each: (each.primitive_bitwidth, each.lowest == 0))
