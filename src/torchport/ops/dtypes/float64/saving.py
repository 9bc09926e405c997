"""Saving host-backed tensors as the plain device tensors that they stand for."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from torchport.compat.private_names import _package_registry
from torchport.core.runtime import Runtime
from torchport.ops.dtypes.float64.tensor import ON_DEVICE, HostBacked, backed_by, backed_class


def install(runtime: Runtime) -> None:
    def tag(storage: Any) -> str | None:
        if (device := getattr(storage, ON_DEVICE, None)) is None:
            return None
        return torch.serialization.location_tag(torch.empty(1, dtype=torch.uint8, device=device).untyped_storage())

    # Not on the ledger: these tensors outlive `disable`, and would then arrive in another process as CPU tensors.
    # The entries are for torchport's own classes, so they change nothing for any other tensor.
    for kind in (HostBacked, backed_class(torch.nn.Parameter)):
        ForkingPickler.register(kind, _share)
    # The registry is sorted by its first item, and asked in that order.
    runtime.ledger.insert(_package_registry, 0, (-64, tag, lambda storage, location: None))


def _share(tensor: HostBacked) -> Any:
    """Another process gets the same memory, as it does on CUDA."""
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return _receive, (tensor.torchport_host, tensor.torchport_emulator.device, tensor.requires_grad, is_parameter)


def _receive(host: torch.Tensor, device: torch.device, requires_grad: bool, is_parameter: bool) -> torch.Tensor:
    emulator = torch.empty(0, dtype=torch.float64, device=device).torchport_emulator  # type: ignore[attr-defined]
    tensor = backed_by(host, emulator)
    return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)
