"""Locations where the program sees several GPUs.

Most processes use just one of them, their *home*, and then nothing has to be followed. Once a process uses a second,
each storage's GPU is recorded, and the tracker carries it through ops.
"""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator

import torch

from torchport.compat.private_names import DisableTorchFunction, TensorBase
from torchport.compat.schemas import tensors_in
from torchport.core.runtime import Runtime
from torchport.gpus.locations import ON_HOST, Data, Location, Locations, Made, MarkedLocations, storage_of
from torchport.gpus.names import DeviceNames
from torchport.gpus.tracker import BEFORE_NODE, UNKNOWN, wrapped_tensors

_MARK = "_torchport_gpu"


class _Acting(threading.local):
    index: int | None = None


class SeveralGpus(Locations):
    def __init__(self, runtime: Runtime, names: DeviceNames) -> None:
        super().__init__(runtime.device.type, names.written_for_device())
        self.devices = [torch.device(names.written_for, index) for index in range(len(names.real_of))]
        self.home: int | None = None
        self.are_in_use = False  # whether the process has used a second GPU
        self.on_first_gpu: list[Callable[[], None]] = []
        self.on_second_gpu: list[Callable[[], None]] = []
        self._events, self._current = runtime.events, names.current
        self._acting, self._starting = _Acting(), threading.RLock()
        names.current.of_gradients = self._of_gradients

    def use(self, index: int) -> None:
        """Call this before anything is put on a GPU."""
        if index == self.home or self.are_in_use:
            return
        with self._starting:
            if self.home is None:
                self.home = index
                for action in self.on_first_gpu:
                    action()
            elif index != self.home and not self.are_in_use:
                for action in self.on_second_gpu:
                    action()
                self.are_in_use = True

    @property
    def traced_state(self) -> str:
        """What a compiled graph that names a device has assumed."""
        return "several" if self.are_in_use else f"{self.home} {self._current.get()}"

    @property
    def acting(self) -> int | None:
        """The GPU that the running op or placement call is for, if that is known."""
        if self.are_in_use and self.tracker is not None and (index := self.tracker.running_on()) >= 0:
            return index
        return self._acting.index

    @property
    def gpu(self) -> torch.device:
        if (index := self.acting) is None:
            index = self._current.get() if self.home is None else self.home
        return self.devices[index]

    def gpu_of(self, thing: Data) -> torch.device:
        if (location := self.location_of(thing)) is not None and location != ON_HOST:
            return self.devices[location]
        if not self.are_in_use:
            return self.gpu
        self.report_unknown("the GPU of a tensor that was not followed", "the current one")
        return self.devices[self._current.get()]

    def report_unknown(self, what: str, replacement: str) -> None:
        because = f" ({self.untracked_because})" * bool(self.untracked_because)
        self._events.substitution(what, replacement + because, "differs", "unknown-location").hit_line()

    @contextlib.contextmanager
    def acting_on(self, location: Location) -> Iterator[None]:
        if location is None or location == ON_HOST:
            yield
            return
        before, self._acting.index = self._acting.index, location
        try:
            with self.tracker.assuming(location) if self.are_in_use and self.tracker else contextlib.nullcontext():
                yield
        finally:
            self._acting.index = before

    def acting_for(self, values: object) -> contextlib.AbstractContextManager[None]:
        found = map(self.location_of, tensors_in(values)) if self.are_in_use else ()
        return self.acting_on(next((each for each in found if each not in (None, ON_HOST)), None))

    def place(self, made: Made) -> Made:
        return self.mark(made, self.acting) if self.are_in_use and self.acting is not None else made

    def mark(self, thing: Made, location: Location) -> Made:
        if location is not None and location != ON_HOST:
            location = location if location < len(self.devices) else self.index  # from a process that saw more
            self.use(location)
        return super().mark(thing, location)

    def _of_gradients(self) -> int | None:
        if not self.are_in_use:
            return self.home
        index = UNKNOWN if self.tracker is None else self.tracker.differentiating_on()
        if index == BEFORE_NODE:
            self.report_unknown("the current GPU in a pre-hook of a backward function", "the thread's own")
        return index if index >= 0 else None


class SeveralOnCpu(SeveralGpus, MarkedLocations):
    """The CPU target follows locations in any case."""


class SeveralOnDevice(SeveralGpus):
    def location_of(self, thing: Data) -> Location:
        with DisableTorchFunction():
            kind = (TensorBase.device.__get__(thing) if isinstance(thing, torch.Tensor) else thing.device).type
        if kind != self.real:
            return ON_HOST if kind == "cpu" else None
        if not self.are_in_use:
            return self.index if self.home is None else self.home
        if isinstance(thing, torch.Tensor) and type(thing) is not torch.Tensor:
            for held in wrapped_tensors(thing):
                if (location := self.location_of(held)) not in (None, ON_HOST):
                    return location
        if self.tracker is not None:
            return self.tracker.location_of(thing)
        return getattr(storage_of(thing), _MARK, None)

    def mark(self, thing: Made, location: Location) -> Made:
        if location != ON_HOST:
            super().mark(thing, location)
            if self.are_in_use:
                self._record(thing, location)
        return thing

    def mark_existing(self) -> None:
        """Without the tracker: all that exists before the second GPU is used is on the first."""
        for each in gc.get_objects():
            if issubclass(type(each), torch.Tensor):
                self._record(each, self.home)

    def _record(self, thing: object, location: Location) -> None:
        if self.tracker is not None:
            self.tracker.mark(thing, UNKNOWN if location is None else location)
        elif (storage := storage_of(thing)) is not None:
            setattr(storage, _MARK, location)
