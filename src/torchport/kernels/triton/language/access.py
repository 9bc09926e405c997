"""Loads, stores and atomics, through plain pointers, block pointers and tensor descriptors."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from torchport.kernels.triton.engine import atomics, dtypes, loads, stores
from torchport.kernels.triton.engine.block import Block, aligned, noted
from torchport.kernels.triton.engine.casts import as_block
from torchport.kernels.triton.engine.errors import CompilationError

__all__ = """advance atomic_add atomic_and atomic_cas atomic_max atomic_min atomic_or atomic_xchg atomic_xor load
load_tensor_descriptor make_block_ptr make_tensor_descriptor store store_tensor_descriptor
tensor_descriptor""".split()  # noqa: SIM905


def _operands(pointer: Any, mask: Any, *values: Any) -> list[Block]:
    """The pointer, the mask, and the values in the elements' type, all of one shape."""
    if type(pointer) is not Block or pointer.memory is None:
        raise CompilationError(f"a pointer is needed, not {pointer!r}")
    dtype = pointer.dtype.element_ty
    blocks = [as_block(each) for each in values]
    if dtype is dtypes.int1:  # Triton writes a bool as an int8, so 0.5 and 256 are false
        blocks = [each if each.dtype is dtype else as_block(each, dtypes.int8) for each in blocks]
    blocks = [as_block(each, dtype) for each in blocks]
    return aligned(pointer, as_block(True if mask is None else mask, dtypes.int1), *blocks)


def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> Block:
    if isinstance(pointer, BlockPointer):
        if mask is not None or other is not None:
            raise CompilationError("a load through a block pointer takes no `mask` or `other`")
        (pointer, mask), other = pointer.addresses(boundary_check), math.nan if padding_option == "nan" else 0
    return loads.load(*_operands(pointer, mask, 0 if other is None else other))


def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    if isinstance(pointer, BlockPointer):
        if mask is not None:
            raise CompilationError("a store through a block pointer takes no `mask`")
        pointer, mask = pointer.addresses(boundary_check)
    pointer, mask, value = _operands(pointer, mask, value)
    stores.store(pointer, mask, value)


def _atomic(name: str) -> Callable[..., Block]:
    def update(pointer: Any, val: Any, mask: Any = None, sem: Any = None, scope: Any = None, *, is_used: bool) -> Block:
        pointer, mask, value = _operands(pointer, mask, val)
        return atomics.atomic(name, pointer, mask, [value], is_used)

    made: Any = functools.partial(update, is_used=True)
    made.discarding = functools.partial(update, is_used=False)
    return made


atomic_add, atomic_max, atomic_min, atomic_xchg = map(_atomic, ("add", "max", "min", "xchg"))
atomic_and, atomic_or, atomic_xor = map(_atomic, ("and", "or", "xor"))


def atomic_cas(pointer: Any, cmp: Any, val: Any, sem: Any = None, scope: Any = None) -> Block:
    pointer, mask, *operands = _operands(pointer, None, cmp, val)
    return atomics.atomic("cas", pointer, mask, operands, True)


def _tuple(value: Any) -> tuple[Any, ...]:
    return () if value is None else tuple(value) if isinstance(value, tuple | list) else (value,)


class BlockPointer(NamedTuple):
    base: Block
    shape: tuple[Block, ...]
    strides: tuple[Block, ...]
    offsets: tuple[Block, ...]
    block_shape: tuple[int, ...]

    @property
    def dtype(self) -> dtypes.dtype:
        return self.base.dtype

    @property
    def type(self) -> dtypes.dtype:
        return dtypes.pointer_type(dtypes.block_type(self.dtype.element_ty, self.block_shape))

    def advance(self, offsets: Any) -> BlockPointer:
        return self._replace(offsets=tuple([a + b for a, b in zip(self.offsets, _tuple(offsets), strict=True)]))

    def addresses(self, checked_axes: Any) -> tuple[Block, Any]:
        shape, checked = self.block_shape, [operator.index(axis) for axis in _tuple(checked_axes)]
        pointer, mask = self.base, as_block(True)
        for axis, offset in enumerate(self.offsets):
            steps = tuple([int(each == axis) for each in range(len(shape))]) if shape[axis] > 1 else None
            index = Block(0, dtypes.int64, shape, steps) + offset
            pointer = pointer + index * self.strides[axis]
            if axis in checked:
                mask = (index >= 0) & (index < self.shape[axis]) & mask
        return pointer, mask

    def load(self, *args: Any, **options: Any) -> Block:
        return load(self, *args, **options)

    def store(self, *args: Any, **options: Any) -> None:
        store(self, *args, **options)


def make_block_ptr(base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any) -> BlockPointer:
    if type(base) is not Block or base.memory is None or base.shape:
        raise CompilationError(f"the base must be one pointer, not {base!r}")
    parts = [tuple([as_block(each).to_host() for each in _tuple(part)]) for part in (shape, strides, offsets)]
    sizes = noted(tuple(map(operator.index, _tuple(block_shape))))
    if any(len(part) != len(sizes) for part in parts):
        raise CompilationError("the shape, strides, offsets and block shape must have the same length")
    return BlockPointer(base, parts[0], parts[1], parts[2], sizes)


def advance(base: BlockPointer, offsets: Any) -> BlockPointer:
    return base.advance(offsets)


class tensor_descriptor(NamedTuple):
    origin: BlockPointer
    padding: str

    @property
    def dtype(self) -> dtypes.dtype:
        return self.origin.dtype.element_ty

    @property
    def block_type(self) -> dtypes.block_type:
        return dtypes.block_type(self.dtype, self.block_shape)

    @property
    def block_shape(self) -> tuple[int, ...]:
        return self.origin.block_shape

    @property
    def shape(self) -> tuple[Block, ...]:
        return self.origin.shape

    @property
    def strides(self) -> tuple[Block, ...]:
        return self.origin.strides

    def _at(self, offsets: Any) -> tuple[Block, Any]:
        return self.origin.advance(offsets).addresses(tuple(range(len(self.block_shape))))

    def _rows(self, x_offsets: Any, y_offset: Any) -> tuple[Block, Any]:
        rows = as_block(x_offsets, dtypes.int64)[:, None]
        columns: Any = (Block(0, dtypes.int64, self.block_shape[1:], (1,)) + y_offset)[None, :]
        mask = (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        return self.origin.base + rows * self.strides[0] + columns, mask

    def load(self, offsets: Any, latency: Any = None) -> Block:
        return load(*self._at(offsets), math.nan if self.padding == "nan" else 0)

    def store(self, offsets: Any, value: Any) -> None:
        pointer, mask = self._at(offsets)
        store(pointer, value, mask)

    def gather(self, x_offsets: Any, y_offset: Any) -> Block:
        return load(*self._rows(x_offsets, y_offset))

    def scatter(self, value: Any, x_offsets: Any, y_offset: Any) -> None:
        pointer, mask = self._rows(x_offsets, y_offset)
        store(pointer, value, mask)


def _atomic_method(update: Any) -> Callable[..., None]:
    def method(descriptor: tensor_descriptor, offsets: Any, value: Any) -> None:
        pointer, mask = descriptor._at(offsets)
        update.discarding(pointer, value, mask)

    return method


for _name in ("atomic_add", "atomic_max", "atomic_min", "atomic_and", "atomic_or", "atomic_xor"):
    setattr(tensor_descriptor, _name, _atomic_method(globals()[_name]))


def make_tensor_descriptor(
    base: Any, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero"
) -> tensor_descriptor:
    return tensor_descriptor(make_block_ptr(base, shape, strides, (0,) * len(shape), block_shape, ()), padding_option)


def load_tensor_descriptor(desc: tensor_descriptor, offsets: Any) -> Block:
    return desc.load(offsets)


def store_tensor_descriptor(desc: tensor_descriptor, offsets: Any, value: Any) -> None:
    desc.store(offsets, value)
