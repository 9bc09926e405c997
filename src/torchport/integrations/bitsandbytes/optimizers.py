"""The paged and 8-bit optimizers of bitsandbytes 0.49 and 0.50.

Paging calls CUDA's library, also for a tensor on mps. The 8-bit update has no kernel for mps; the CPU's, from 0.50,
lacks the CUDA kernel's rules for signs and infinite gradients. In 0.49 every optimizer refuses tensors on the CPU.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from torchport.compat.patching import replace
from torchport.core.runtime import Runtime

_UPDATE = "optimizer_update_8bit_blockwise"


def supply_optimizers(runtime: Runtime, functional: ModuleType) -> None:
    if not hasattr(functional, _UPDATE) or runtime.device.type == "xpu":  # it has kernels for Intel's GPUs
        return
    events, ledger = runtime.events, runtime.ledger
    paging = events.substitution("bitsandbytes' paged optimizer state", "ordinary memory", "same", "stand-in")
    rounding = events.substitution(
        "bitsandbytes' 8-bit optimizers",
        "torch operations on the same 8-bit state, which can round to a neighbouring level",
        "differs",
        "stand-in",
    )

    def get_paged(*shape: int, dtype: torch.dtype = torch.float32, device: Any = "cuda") -> torch.Tensor:
        paging.hit()
        return torch.empty(shape, dtype=dtype, device=device)

    def fill(A: torch.Tensor, value: float, device: Any = None, prefetch: bool = True) -> None:
        A.fill_(value)

    def update(*args: Any, **kwargs: Any) -> None:
        from torchport.integrations.bitsandbytes.eight_bit import optimizer_update_8bit_blockwise

        rounding.hit()
        optimizer_update_8bit_blockwise(*args, **kwargs)

    replace(ledger, [functional], get_paged=get_paged, fill=fill, prefetch_tensor=lambda A, to_cpu=False: None)
    replace(ledger, [functional], **{_UPDATE: update})
    if runtime.device.type == "cpu":
        replace(ledger, [functional], is_on_gpu=lambda tensors: True)
