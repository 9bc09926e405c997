"""Saving host-backed tensors as the plain device tensors that they stand for."""

from __future__ import annotations

from typing import Any

import torch

from torchport.core.internals.float64 import PARAMETER_MARK, private
from torchport.core.runtime import Runtime
from torchport.ops.float64.tensor import HostBacked, user_attributes

_ON_DEVICE = "_torchport_on_device"  # on a host storage that stands for device memory


def install(runtime: Runtime) -> None:
    def tag(storage: Any) -> str | None:
        if not getattr(storage, _ON_DEVICE, False):
            return None
        return torch.serialization.location_tag(
            torch.empty(1, dtype=torch.uint8, device=runtime.device).untyped_storage()
        )

    # The registry is sorted by its first item, and asked in that order.
    runtime.ledger.insert(private.storage_registry, 0, (-64, tag, lambda storage, location: None))


def as_plain(tensor: HostBacked) -> torch.Tensor:
    """A host tensor on the same memory, which a file will list under the device."""
    plain = tensor.torchport_host.detach()
    if plain.layout == torch.strided:
        setattr(plain.untyped_storage(), _ON_DEVICE, True)
    else:
        for part in _sparse_parts(plain):
            setattr(part.untyped_storage(), _ON_DEVICE, True)
    if isinstance(tensor, torch.nn.Parameter):
        plain = torch.nn.Parameter(plain, tensor.requires_grad)
    elif tensor.requires_grad:
        plain.requires_grad_()
    vars(plain).update({name: value for name, value in user_attributes(tensor).items() if name != PARAMETER_MARK})
    return plain


def _sparse_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if tensor.layout == torch.sparse_coo:
        return torch.ops.aten._indices(tensor), torch.ops.aten._values(tensor)
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return tensor.ccol_indices(), tensor.row_indices(), tensor.values()
