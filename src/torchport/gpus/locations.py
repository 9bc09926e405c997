"""Where a tensor or a storage is, as the program understands it."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, TypeVar

import torch

from torchport.compat.patching import Function
from torchport.compat.private_names import DisableTorchFunction

if TYPE_CHECKING:
    from torchport.gpus.tracker import Tracker

Location = int | None  # a GPU's index, ON_HOST, or None for unknown
ON_HOST = -1  # as `Tensor.get_device` has it

Data = torch.Tensor | torch.UntypedStorage
Made = TypeVar("Made")
_MARK = "_torchport_location"


def storage_of(thing: object) -> torch.UntypedStorage | None:
    """A tensor's storage, unseen by subclasses and modes; None if it has none (sparse, batched)."""
    if isinstance(thing, torch.UntypedStorage):
        return thing
    with DisableTorchFunction(), contextlib.suppress(RuntimeError, AttributeError):
        return thing.untyped_storage()  # type: ignore[attr-defined]
    return None


class Locations:
    """For a real device other than the CPU: what is on it is on this process's GPU."""

    def __init__(self, real: str, gpu: torch.device) -> None:
        self.real = real
        self.gpu = gpu  # the device that the program sees its tensors on
        self.index: int = gpu.index

    @property
    def knows_results(self) -> bool:
        """Whether the location of an op's result is known."""
        return True

    def location_of(self, thing: Data) -> Location:
        return {self.real: self.index, "cpu": ON_HOST}.get(thing.device.type)

    def mark(self, thing: Made, location: Location) -> Made:
        """Record where a placement call put `thing`. Here its real device says so already."""
        return thing

    def keeping_location(self, copy: Function) -> Function:
        """For `wrap`: the result of a method that copies is where its source is."""
        return lambda source, /, *args, **kwargs: self.mark(copy(source, *args, **kwargs), self.location_of(source))

    def counts_as_gpu(self, thing: Data) -> bool:
        """`is_on_gpu` of something that is known to be on the real device."""
        return True

    def is_on_gpu(self, thing: Data) -> bool:
        return thing.device.type == self.real and self.counts_as_gpu(thing)


class MarkedLocations(Locations):
    """For the CPU target, where placement calls mark the storage that they make, and the tracker marks ops' results.

    An unknown location counts as the GPU once the program has placed anything there.
    """

    gpu_in_use = False
    tracker: Tracker | None = None  # it needs a C++ compiler; without it every op's result is unknown
    untracked_because = ""

    @property
    def knows_results(self) -> bool:
        return self.tracker is not None

    def location_of(self, thing: Data) -> Location:
        if self.tracker is not None:
            return self.tracker.location_of(thing)
        return getattr(storage_of(thing), _MARK, None)

    def mark(self, thing: Made, location: Location) -> Made:
        if location is None:
            return thing
        if self.tracker is not None:
            self.tracker.mark(thing, location)
        elif (storage := storage_of(thing)) is not None:
            setattr(storage, _MARK, location)
        if location != ON_HOST:
            self.gpu_in_use = True
        return thing

    def counts_as_gpu(self, thing: Data) -> bool:
        location = self.location_of(thing)
        return self.gpu_in_use if location is None else location != ON_HOST
