"""toma 1.x and Lightning 1.x to 2.x retry with a smaller batch only on an error with CUDA's wording.

Placement calls are given that wording, but any other op raises the real device's own.
"""

from __future__ import annotations

from types import ModuleType

import torch

from torchport.backends.mps.errors import is_error
from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime


def recognize_other_devices(runtime: Runtime, module: ModuleType) -> None:
    def for_any_device(original: Function) -> Function:
        return lambda exception: (
            original(exception) or isinstance(exception, torch.OutOfMemoryError) or is_error(exception, "out-of-memory")
        )

    if hasattr(module, "is_cuda_out_of_memory"):
        wrap(runtime.ledger, module, "is_cuda_out_of_memory", for_any_device)
