"""What the redirecting features share."""

from __future__ import annotations

from torchport.backends.base import backend_for
from torchport.core.runtime import Runtime
from torchport.gpus.locations import Locations, MarkedLocations
from torchport.gpus.names import DeviceNames
from torchport.redirect.copies.native_callers import CopyKernel
from torchport.redirect.copies.staging import Staging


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
        self.locations = (MarkedLocations if self.backend.is_host else Locations)(
            self.real, self.names.written_for_device()
        )
        self.staging = None if self.backend.copies_as_cuda_does else Staging(self.events)
        self.copy_kernel = None if self.staging is None else CopyKernel(runtime, self.staging)
        named = self.written_for if runtime.translates else " or ".join(sorted(self.names.emulated))
        self.placements = self.events.substitution(f"device {named}", self.real, "same", "placement")
