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
_NOTHING_TO_DO = contextlib.nullcontext()


def storage_of(thing: object) -> torch.UntypedStorage | None:
    """A tensor's storage, unseen by subclasses and modes; None if it has none (sparse, batched)."""
    if isinstance(thing, torch.UntypedStorage):
        return thing
    with DisableTorchFunction(), contextlib.suppress(RuntimeError, AttributeError):
        return thing.untyped_storage()  # type: ignore[attr-defined]
    return None


class Locations:
    """For a real device other than the CPU: what is on it is on this process's GPU."""

    active: Locations | None = None  # those of the run
    tracker: Tracker | None = None  # it needs a C++ compiler; without it, see `knows_results` and several.py
    untracked_because = ""

    def __init__(self, real: str, gpu: torch.device) -> None:
        self.real, self._gpu = real, gpu

    @property
    def gpu(self) -> torch.device:
        """The device that the program sees a tensor on which is being placed now."""
        return self._gpu

    @property
    def index(self) -> int:
        return self.gpu.index

    def gpu_of(self, thing: Data) -> torch.device:
        """The device that the program sees `thing` on, given that it is on a GPU."""
        return self._gpu

    def acting_on(self, location: Location) -> contextlib.AbstractContextManager[None]:
        """Inside, what is placed on the real device is on this GPU, and the backend's generator is this GPU's."""
        return _NOTHING_TO_DO

    def acting_for(self, values: object) -> contextlib.AbstractContextManager[None]:
        """`acting_on` the GPU of the tensors among these, for work on the host that the tracker cannot follow."""
        return _NOTHING_TO_DO

    def place(self, made: Made) -> Made:
        """Put a tensor that no op made on the GPU that is being acted on."""
        return made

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

    def mark_copy(self, source: torch.Tensor, copy: Made, was: Location, location: Location) -> Made:
        """Mark the result of a move, and have its gradient travel back."""
        if None not in (was, location) and was != location and (node := getattr(copy, "grad_fn", None)) is not None:
            mark = self.mark
            node.register_hook(lambda gradients, _: tuple(g if g is None else mark(g.clone(), was) for g in gradients))
        is_subclass = type(copy) is not torch.Tensor and isinstance(copy, torch.Tensor)
        if is_subclass and location is not None and location != was and self.tracker is not None:
            self.tracker.mark_wrapped(copy, source, location)  # type: ignore[arg-type]
        return self.mark(copy, location)

    def counts_as_gpu(self, thing: Data) -> bool:
        """`is_on_gpu` of something that is known to be on the real device."""
        return True

    def is_on_gpu(self, thing: Data) -> bool:
        return thing.device.type == self.real and self.counts_as_gpu(thing)


def acting_for(*values: object) -> contextlib.AbstractContextManager[None]:
    """This and `place` are for tensors that may outlive the run."""
    return _NOTHING_TO_DO if Locations.active is None else Locations.active.acting_for(values)


def place(made: Made) -> Made:
    return made if Locations.active is None else Locations.active.place(made)


class MarkedLocations(Locations):
    """For the CPU target, where placement calls mark the storage that they make, and the tracker marks ops' results.

    An unknown location counts as the GPU once the program has placed anything there.
    """

    gpu_in_use = False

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
