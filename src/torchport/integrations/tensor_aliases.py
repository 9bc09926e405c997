"""The private pair with which CUDA graph libraries (breakable-cuda-graphs 0.1) view a tensor without owning it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import TENSOR_FROM_STORAGE
from torchport.compat.private_names import _C, place
from torchport.core.runtime import Runtime


def supply_bindings(runtime: Runtime, module: ModuleType) -> None:
    def on_the_real_device(original: Function) -> Function:
        def storage_at(address: int, device: torch.device, size: int) -> Any:
            if device.type == "cuda":
                device = runtime.device if runtime.device.type == "cpu" else torch.device(runtime.device.type, 0)
            return original(address, device, size)

        return storage_at

    def tensor_from(metadata: dict[str, Any], storage: torch.UntypedStorage) -> torch.Tensor:
        empty = torch.empty(0, dtype=metadata["dtype"], device=storage.device)
        return empty.set_(storage, metadata["storage_offset"], metadata["size"], metadata["stride"])

    wrap(runtime.ledger, *place("_construct_storage_from_data_pointer"), on_the_real_device)
    runtime.ledger.set(_C, TENSOR_FROM_STORAGE, tensor_from)
