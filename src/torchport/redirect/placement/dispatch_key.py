"""The dispatcher's CUDA key, for code that gets past the Python entry points."""

from __future__ import annotations

from typing import Any

import torch

from torchport.compat.devices import device_count
from torchport.compat.kernels import Kernels
from torchport.compat.patching import Function
from torchport.compat.schemas import Op, find_op
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda or redirect.written_for != "cuda":
        return
    _allocate_on_the_real_device(redirect)


def _allocate_on_the_real_device(redirect: Redirect) -> None:
    """Every factory ends in one of these two, also when called through `torch.ops` or from C++."""
    if device_count("cuda"):
        return  # torch's own code may be using that GPU
    kernels, locations = Kernels(redirect.ledger), redirect.locations

    def allocating(op: Op) -> Function:
        def allocate(*args: Any, device: torch.device, **kwargs: Any) -> torch.Tensor:
            return locations.mark(op(*args, device=redirect.names[device], **kwargs), redirect.names.gpu_named(device))

        return allocate

    for name in ("aten::empty.memory_format", "aten::empty_strided"):
        kernels.replace(name, "CUDA", allocating(find_op(name)))
