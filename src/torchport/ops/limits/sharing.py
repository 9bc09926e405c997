"""Device tensors between processes. CUDA shares their memory; mps cannot, so the receiver gets a copy."""

from __future__ import annotations

import warnings
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import UntypedStorage
from torch.multiprocessing.reductions import reduce_storage

from torchport.compat.patching import Function, wrap
from torchport.core.callers import user_line
from torchport.core.runtime import Runtime
from torchport.gpus.locations import Location, Locations


def install(runtime: Runtime) -> None:
    device_type = runtime.device.type
    copied = runtime.events.substitution(
        "a device tensor shared with another process",
        "a copy; neither process sees the other's writes",
        "differs",
        "unshared-memory",
    )
    meant_to_be_shared: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()

    def sharing_nothing(original: Function) -> Function:
        def share_memory_(self: UntypedStorage, *args: Any, **kwargs: Any) -> Any:
            if self.device.type != device_type:
                return original(self, *args, **kwargs)
            meant_to_be_shared.add(self)
            return self  # as on CUDA, where the call does nothing

        return share_memory_

    def reduce(storage: UntypedStorage) -> Any:
        if storage.device.type != device_type:
            return reduce_storage(storage)
        copied.hit_line()
        if storage in meant_to_be_shared:
            _warn_of_copy(device_type)
        data = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        location = Locations.active and Locations.active.location_of(storage)
        return rebuild, (data.cpu().numpy(), device_type, location)

    wrap(runtime.ledger, UntypedStorage, "share_memory_", sharing_nothing)
    ForkingPickler.register(UntypedStorage, reduce)
    runtime.ledger.defer(lambda: ForkingPickler.register(UntypedStorage, reduce_storage))


def rebuild(data: Any, device_type: str, location: Location = None) -> UntypedStorage:
    storage = torch.from_numpy(data).to(device_type).untyped_storage()
    return storage if Locations.active is None else Locations.active.mark(storage, location)


def _warn_of_copy(device_type: str) -> None:
    file, line = user_line()
    warnings.warn_explicit(
        f"torchport: {device_type} memory cannot be shared, so the other process gets a copy of this tensor and "
        "neither will see the other's writes. Keep tensors that several processes update on the CPU.",
        RuntimeWarning,
        file or "<unknown>",
        line or 0,
    )
