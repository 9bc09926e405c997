"""On the CPU target, whether a tensor stands for a device tensor or a host tensor.

Placement calls mark the storage that they make. An op's result is unmarked, and counts as a device tensor
once the program has placed anything on the device.
"""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from torchport.compat.private_names import DisableTorchFunction

SIDE = "_torchport_on_device"


def storage_of(thing: Any) -> Any:
    """A tensor's storage, unseen by subclasses and modes; None if it has none (sparse, batched)."""
    if isinstance(thing, torch.UntypedStorage):
        return thing
    with DisableTorchFunction(), contextlib.suppress(RuntimeError, AttributeError):
        return thing.untyped_storage()
    return None


class Sides:
    def __init__(self) -> None:
        self.device_in_use = False

    def marked(self, thing: Any) -> bool | None:
        """True for the device, False for the host, None if unmarked."""
        return getattr(storage_of(thing), SIDE, None)

    def mark(self, thing: Any, on_device: bool | None) -> Any:
        if on_device is not None and (storage := storage_of(thing)) is not None:
            setattr(storage, SIDE, on_device)
        self.device_in_use = self.device_in_use or bool(on_device)
        return thing

    def is_on_device(self, thing: Any) -> bool:
        side = self.marked(thing)
        return self.device_in_use if side is None else side
