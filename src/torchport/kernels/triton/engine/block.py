"""A kernel's value, for all the programs that are running.

What follows from program ids and arguments stays on the host, so that most masks, branches and addresses are settled
without waiting for the device.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchport.kernels.triton.engine import dtypes
from torchport.kernels.triton.engine.boxes import Box
from torchport.kernels.triton.engine.context import compute, download, filled, now, upload
from torchport.kernels.triton.engine.errors import CompilationError

MOST_ELEMENTS = 1 << 20  # Triton's own limit for a block
Shape = tuple[int, ...]
Operator = Callable[[Any, Any], "Block"]
NUMBERS = (int, float, bool)


class Block:
    """The value is `base + sum(steps[axis] * index along axis)`. `base` is one of these:

    - a Python number, the same everywhere;
    - a numpy array of int64 or bool, or a `Box`, on the host;
    - a tensor of the type's carrier, on the device. It has no steps.

    An array or tensor has one axis for the programs and then the block's, and any of them may have size 1. A pointer is
    always on the host, and counts elements from the start of `memory`. A block's value never changes.
    """

    __slots__ = ("__weakref__", "_tensor", "base", "dtype", "known_span", "memory", "shape", "steps")
    __array_ufunc__ = None

    # language/methods.py supplies these, and the methods such as `x.sum()`.
    __add__: Operator
    __sub__: Operator
    __mul__: Operator
    __rshift__: Operator
    __xor__: Operator
    __and__: Operator
    __or__: Operator
    __lt__: Operator
    __ge__: Operator
    __invert__: Callable[[Any], Block]

    def __init__(
        self, base: Any, dtype: dtypes.dtype, shape: Shape = (), steps: Shape | None = None, memory: Any = None
    ) -> None:
        self.base, self.dtype, self.shape, self.steps, self.memory = base, dtype, shape, steps, memory
        self.known_span: tuple[int, int] | None = None
        self._tensor: torch.Tensor | None = None
        if type(base) is torch.Tensor:
            borrowers = now.launch.borrowers.get(base.untyped_storage().data_ptr())
            if borrowers is not None:
                borrowers.append(weakref.ref(self))

    @property
    def is_uniform(self) -> bool:
        return self.steps is None and type(self.base) in NUMBERS

    @property
    def is_on_device(self) -> bool:
        return type(self.base) is torch.Tensor

    @property
    def type(self) -> Any:
        return dtypes.block_type(self.dtype, self.shape) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __index__(self) -> int:
        if not self.is_uniform or self.shape or not self.dtype.is_int():
            raise CompilationError(f"a constant integer is needed, not a value of type {self}")
        return int(self.base)

    def __bool__(self) -> bool:
        if not self.is_uniform:
            raise CompilationError(f"a constant is needed, not a value of type {self}")
        return bool(self.base)

    def __iter__(self) -> Any:
        raise CompilationError(f"a value of type {self} cannot be unpacked")

    def tensor(self) -> torch.Tensor:
        """The value on the device."""
        base = self.base
        if type(base) is torch.Tensor:
            return base
        if self._tensor is None:
            carrier = self.dtype.carrier
            if self.is_uniform:
                self._tensor = filled(signed(base), carrier, len(self.shape) + 1)
            elif self.steps and type(base) is np.ndarray and len(base) > 1:  # two small uploads, not a large one
                pattern = offsets(self.steps, self.shape)
                self._tensor = compute(torch.add, upload(base, carrier), upload(pattern, carrier))
            else:
                self._tensor = upload(self.array(), carrier)
        return self._tensor

    def whole(self) -> torch.Tensor:
        """The value on the device, with every axis of the block at its full size."""
        tensor = self.tensor()
        return tensor if tensor.shape[1:] == self.shape else compute(torch.Tensor.expand, tensor, (-1, *self.shape))

    def to_host(self) -> Block:
        """Wait for a value of integers or bools, once. Later uses then find it on the host."""
        if type(self.base) is torch.Tensor:
            self.base = download(self.base)
        return self

    def array(self) -> np.ndarray:
        """A value of integers or bools on the host."""
        base = self.to_host().base
        if type(base) is Box:
            return base.elements(self.shape)
        if type(base) is not np.ndarray:
            base = np.full((1,) * (len(self.shape) + 1), signed(base), bool if self.dtype is dtypes.int1 else np.int64)
        return base + offsets(self.steps, self.shape) if self.steps else base

    def span(self) -> tuple[int, int]:
        """Bounds of integers on the host. They need not be reached."""
        if self.known_span is None:
            self.known_span = span_of(self.base, self.steps, self.shape)
        return self.known_span

    def __getitem__(self, index: Any) -> Block:
        old_axes: list[int | None] = []
        remaining = iter(range(len(self.shape)))
        for each in index if type(index) is tuple else (index,):
            if each is not None and not (type(each) is slice and each.start is each.stop is each.step is None):
                raise CompilationError("a block can be indexed only with `:` and `None`")
            if each is None:
                old_axes.append(None)
            elif (axis := next(remaining, None)) is not None:
                old_axes.append(axis)
        return self.with_axes([*old_axes, *remaining])

    def with_axes(self, old_axes: list[int | None]) -> Block:
        """Insert an axis of size 1 at each `None`."""
        base, steps = self.base, self.steps
        if type(base) is Box:
            base = base.with_axes(old_axes)
        elif type(base) not in NUMBERS:
            sizes = (base.shape[0], *[1 if axis is None else base.shape[axis + 1] for axis in old_axes])
            base = base.reshape(sizes) if type(base) is np.ndarray else compute(torch.Tensor.view, base, sizes)
        if steps:
            steps = tuple([0 if axis is None else steps[axis] for axis in old_axes])
        shape = tuple([1 if axis is None else self.shape[axis] for axis in old_axes])
        made = Block(base, self.dtype, shape, steps, self.memory)
        made.known_span = self.known_span
        return made

    def expanded(self, shape: Shape) -> Block:
        if shape == self.shape:
            return self
        base, steps = self.base, self.steps
        if self.shape:
            missing = len(shape) - len(self.shape)
            if missing < 0 or common_shape(shape, self.shape) != shape:
                raise CompilationError(f"the shape {list(self.shape)} does not broadcast to {list(shape)}")
            if missing:
                ranked = self.with_axes([*[None] * missing, *range(len(self.shape))])
                base, steps = ranked.base, ranked.steps
        elif type(base) is np.ndarray:
            base = base.reshape((-1,) + (1,) * len(shape))
        elif type(base) is torch.Tensor:
            base = compute(torch.Tensor.view, base, (-1,) + (1,) * len(shape))
        made = Block(base, self.dtype, noted(shape), steps, self.memory)
        made.known_span = self.known_span
        return made


def noted(shape: Shape) -> Shape:
    """Each function that makes a larger block than its operands must pass the shape through here."""
    history, size = now.launch.history, math.prod(shape)
    if size > history.largest_block:
        if size > MOST_ELEMENTS:
            raise CompilationError(f"a block of shape {list(shape)} has more than {MOST_ELEMENTS} elements")
        history.largest_block = size
    return shape


def signed(number: Any) -> Any:
    """uint64 is carried as the int64 with the same bits."""
    return number - (1 << 64) if type(number) is int and number >= 1 << 63 else number


def offsets(steps: Shape, shape: Shape) -> np.ndarray:
    total = np.zeros((1,) * (len(shape) + 1), np.int64)
    for axis, step in enumerate(steps):
        if step:
            total = total + (np.arange(shape[axis]) * step).reshape(-1, *[1] * (len(shape) - axis - 1))
    return total


def span_of(base: Any, steps: Shape | None, shape: Shape) -> tuple[int, int]:
    low = high = base
    if type(base) is np.ndarray:
        few = base.ravel().tolist() if base.size < 64 else None  # numpy's reductions are slow to start
        low, high = (min(few), max(few)) if few else (int(base.min()), int(base.max()))
    for axis, step in enumerate(steps or ()):
        if step > 0:
            high += step * (shape[axis] - 1)
        else:
            low += step * (shape[axis] - 1)
    return low, high


@functools.lru_cache(4096)
def common_shape(a: Shape, b: Shape) -> Shape:
    pairs = list(itertools.zip_longest(a[::-1], b[::-1], fillvalue=1))[::-1]
    if any(min(pair) not in (1, max(pair)) for pair in pairs):
        raise CompilationError(f"the shape {list(a)} does not broadcast with {list(b)}")
    return tuple(map(max, pairs))


def aligned(*blocks: Block) -> list[Block]:
    shape = blocks[0].shape
    for each in blocks:
        if each.shape != shape:
            shape = common_shape(shape, each.shape)
    return [each if each.shape == shape else each.expanded(shape) for each in blocks]


def elementwise(function: Callable[..., torch.Tensor], result: dtypes.dtype, *blocks: Block) -> Block:
    """Apply a function of tensors on the device."""
    operands = aligned(*blocks)
    return Block(compute(function, *[each.tensor() for each in operands]), result, operands[0].shape)


def of_tensor(tensor: torch.Tensor, dtype: dtypes.dtype) -> Block:
    """For a tensor in which every axis of the block has its full size."""
    return Block(tensor, dtype, noted(tuple(tensor.shape[1:])))
