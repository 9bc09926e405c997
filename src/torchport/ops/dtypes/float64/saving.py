"""Saving host-backed tensors as the plain device tensors that they stand for."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from torchport.compat.private_attributes import PARAMETER_MARK
from torchport.compat.private_names import _package_registry
from torchport.core.runtime import Runtime
from torchport.ops.dtypes.float64.tensor import HostBacked, backed_by, backed_class, user_attributes

_ON_DEVICE = "_torchport_on_device"  # on a host storage that stands for device memory


def install(runtime: Runtime) -> None:
    def tag(storage: Any) -> str | None:
        if not getattr(storage, _ON_DEVICE, False):
            return None
        return torch.serialization.location_tag(
            torch.empty(1, dtype=torch.uint8, device=runtime.device).untyped_storage()
        )

    for kind in (HostBacked, backed_class(torch.nn.Parameter)):
        ForkingPickler.register(kind, _share)
    # The registry is sorted by its first item, and asked in that order.
    runtime.ledger.insert(_package_registry, 0, (-64, tag, lambda storage, location: None))


def _share(tensor: HostBacked) -> Any:
    """Another process gets the same memory, as it does on CUDA."""
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return _receive, (tensor.torchport_host, tensor.torchport_emulator.device, tensor.requires_grad, is_parameter)


def _receive(host: torch.Tensor, device: torch.device, requires_grad: bool, is_parameter: bool) -> torch.Tensor:
    support = torch.empty(0, dtype=torch.float64, device=device).torchport_emulator  # type: ignore[attr-defined]
    tensor = backed_by(host, support)
    return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)


def as_plain(tensor: HostBacked) -> torch.Tensor:
    """A host tensor on the same memory, which a file will list under the device."""
    plain = tensor.torchport_host.detach()
    for part in (torch.ops.aten._indices(plain), torch.ops.aten._values(plain)) if plain.is_sparse else (plain,):
        setattr(part.untyped_storage(), _ON_DEVICE, True)
    if isinstance(tensor, torch.nn.Parameter):
        plain = torch.nn.Parameter(plain, tensor.requires_grad)
    elif tensor.requires_grad:
        plain.requires_grad_()
    vars(plain).update({name: value for name, value in user_attributes(tensor).items() if name != PARAMETER_MARK})
    return plain
