"""What the redirecting features share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from torchport.backends.base import backend_for
from torchport.core.runtime import Runtime
from torchport.gpus.locations import Location, Locations, MarkedLocations
from torchport.gpus.names import DeviceNames
from torchport.redirect.copies.native_callers import CopyKernel
from torchport.redirect.copies.staging import Staging

if TYPE_CHECKING:
    from torchport.gpus.several import SeveralGpus


class Redirect:
    active: Redirect | None = None  # for scripted code, which outlives the run that compiled it

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.ledger, self.events = runtime, runtime.ledger, runtime.events
        self.real, self.written_for = runtime.device.type, runtime.written_for
        self.ledger.set(Redirect, "active", self)
        self.names = DeviceNames(runtime)
        self.ledger.defer(self.names.retire)
        self.emulates_cuda, self.emulates_mps = "cuda" in self.names.emulated, "mps" in self.names.emulated
        self.backend = backend_for(self.real)
        self.locations: Locations
        self.several: SeveralGpus | None = None  # the same object, if the program sees more than one GPU
        if len(self.names.real_of) > 1:
            self._see_several_gpus()
        else:
            kind = MarkedLocations if self.backend.is_host else Locations
            self.locations = kind(self.real, self.names.written_for_device())
        self.ledger.set(Locations, "active", self.locations)
        self.staging = None if self.backend.copies_as_cuda_does else Staging(self.events)
        self.copy_kernel = None if self.staging is None else CopyKernel(runtime, self.staging)
        named = self.written_for if runtime.translates else " or ".join(sorted(self.names.emulated))
        self.placements = self.events.substitution(f"device {named}", self.real, "same", "placement")

    def _see_several_gpus(self) -> None:
        from torchport.gpus.random.per_gpu import NativeStreams
        from torchport.gpus.several import SeveralOnCpu, SeveralOnDevice

        kind = SeveralOnCpu if self.backend.is_host else SeveralOnDevice
        self.locations = self.several = kind(self.runtime, self.names)
        if self.runtime.settings.rng == "native":
            streams = NativeStreams(self.backend, self.several)
            self.ledger.set(self.backend, "generator", streams.generator)
            self.ledger.set(self.backend, "seed", streams.seed)

    def generators(self) -> list[torch.Generator]:
        """Each GPU's default generator."""
        return [self.generator_of(index) for index in range(len(self.names.real_of))]

    def generator_of(self, location: Location) -> torch.Generator:
        with self.locations.acting_on(location):
            return self.backend.generator()
