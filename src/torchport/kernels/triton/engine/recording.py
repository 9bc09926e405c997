"""Noting the torch calls that a launch makes, so that a launch with the same arguments can repeat just those."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

MOST_STEPS = 30_000
MOST_CONSTANT_BYTES = 32 << 20


def convert(tensor: torch.Tensor, carrier: torch.dtype) -> torch.Tensor:
    return tensor.to(carrier)


def crop(tensor: torch.Tensor, index: tuple[slice, ...]) -> torch.Tensor:
    return tensor[index]


def write_view(memory: torch.Tensor, sizes: Any, strides: Any, offset: int, values: torch.Tensor) -> None:
    memory.as_strided(sizes, strides, offset).copy_(values)


class Slot:
    """Stands for one tensor of the launch. `owner` is the slot that allocated its memory."""

    __slots__ = ("constant", "is_temporary", "layout", "number", "owner")

    def __init__(self, number: int, tensor: torch.Tensor, owner: Slot | None = None) -> None:
        self.number, self.owner = number, owner or self
        self.layout = (tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
        self.is_temporary = False
        self.constant: torch.Tensor | None = None


class Step(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    result: Slot | None  # none for a write to memory
    out: Slot | None = None


class Recorder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.slots: list[Slot] = []
        self.constant_bytes = 0
        self._known: dict[int, tuple[weakref.ref[torch.Tensor], Slot]] = {}
        self._uploads: dict[object, torch.Tensor] = {}

    @property
    def is_too_large(self) -> bool:
        return len(self.steps) > MOST_STEPS or self.constant_bytes > MOST_CONSTANT_BYTES

    def argument(self, memory: torch.Tensor, same_storage: int | None) -> None:
        """Arguments come first, so that each one's slot has its position."""
        self._new_slot(memory, None if same_storage is None else self.slots[same_storage])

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
            made.is_temporary = made.owner is made or made.owner.is_temporary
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
        slot = Slot(len(self.slots), tensor, owner)
        self.slots.append(slot)
        self._known[id(tensor)] = (weakref.ref(tensor), slot)
        return slot
