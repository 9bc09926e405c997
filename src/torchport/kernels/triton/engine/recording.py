"""Noting the torch calls that a launch makes, so that a launch with the same arguments can repeat just those."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from torchport.compat.private_names import TensorBase

Index = tuple[slice, ...]
MOST_STEPS = 30_000
MOST_CONSTANT_BYTES = 32 << 20


def convert(tensor: torch.Tensor, carrier: torch.dtype) -> torch.Tensor:
    return TensorBase.to(tensor, carrier)


def crop(tensor: torch.Tensor, index: Index) -> torch.Tensor:
    return tensor[index]


def write_view(memory: torch.Tensor, sizes: Any, strides: Any, offset: int, values: torch.Tensor) -> None:
    memory.as_strided(sizes, strides, offset).copy_(values)


def pad(values: torch.Tensor, fill: torch.Tensor, sizes: tuple[int, ...], index: Index) -> torch.Tensor:
    """The reverse of `crop`, with one element as `fill`."""
    result = TensorBase.new_empty(values, sizes)
    for axis, (size, kept) in enumerate(zip(sizes[1:], index[1:], strict=True), 1):
        for start, length in ((0, kept.start), (kept.stop, size - kept.stop)):
            if length:
                result.narrow(axis, start, length).copy_(fill)
    result[index] = values
    return result


class Layout(NamedTuple):
    dtype: torch.dtype
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Layout:
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def cropped(self, index: Index) -> Layout:
        """Each slice must have its start and stop."""
        offset = self.offset + sum(part.start * stride for part, stride in zip(index, self.strides, strict=True))
        return Layout(self.dtype, tuple([part.stop - part.start for part in index]), self.strides, offset)

    def collides(self, other: Layout) -> bool:
        """Whether two views of one storage might share some bytes without being the same."""
        (start, end), (other_start, other_end) = self._bytes(), other._bytes()
        return self != other and start < other_end and other_start < end

    def _bytes(self) -> tuple[int, int]:
        reach = sum(stride * (size - 1) for size, stride in zip(self.sizes, self.strides, strict=True))
        return self.offset * self.dtype.itemsize, (self.offset + reach + 1) * self.dtype.itemsize


class Slot:
    """Stands for one tensor of the launch. `owner` is the slot that allocated its memory."""

    __slots__ = ("constant", "is_temporary", "layout", "owner")

    def __init__(self, layout: Layout, owner: Slot | None = None, is_temporary: bool = False) -> None:
        self.layout, self.owner, self.is_temporary = layout, owner or self, is_temporary
        self.constant: torch.Tensor | None = None


class Step(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    result: Slot | None  # none for a write to memory
    out: Slot | None = None


class Recorder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.arguments: list[Slot] = []
        self.constant_bytes = 0
        self._known: dict[int, tuple[weakref.ref[torch.Tensor], Slot]] = {}
        self._uploads: dict[object, torch.Tensor] = {}

    @property
    def is_too_large(self) -> bool:
        return len(self.steps) > MOST_STEPS or self.constant_bytes > MOST_CONSTANT_BYTES

    def argument(self, memory: torch.Tensor, same_storage: int | None) -> None:
        self.arguments.append(self._new_slot(memory, None if same_storage is None else self.arguments[same_storage]))

    def constant(self, tensor: torch.Tensor, array: np.ndarray) -> torch.Tensor:
        """A loop uploads the same indices and masks again and again. One copy is kept."""
        if self.is_too_large:
            return tensor
        key = (tensor.dtype, array.shape, array.tobytes())
        return self._uploads.setdefault(key, tensor)

    def add(self, function: Callable[..., Any], args: tuple[Any, ...], result: torch.Tensor | None) -> None:
        if self.is_too_large:
            return
        slots = tuple(self._slot_of(each) if isinstance(each, torch.Tensor) else each for each in args)
        made = None
        if result is not None:
            address = result.untyped_storage().data_ptr()
            viewed = (
                slot.owner
                for each, slot in zip(args, slots, strict=True)
                if isinstance(slot, Slot) and each.untyped_storage().data_ptr() == address
            )
            made = self._new_slot(result, next(viewed, None))
            made.is_temporary = made.owner is made
        self.steps.append(Step(function, slots, made))

    def _slot_of(self, tensor: torch.Tensor) -> Slot:
        known = self._known.get(id(tensor))
        if known is not None and known[0]() is tensor:
            return known[1]
        slot = self._new_slot(tensor, None)  # no step made it, so it came from the host
        slot.constant = tensor
        self.constant_bytes += tensor.nbytes
        return slot

    def _new_slot(self, tensor: torch.Tensor, owner: Slot | None) -> Slot:
        slot = Slot(Layout.of(tensor), owner)
        self._known[id(tensor)] = (weakref.ref(tensor), slot)
        return slot
