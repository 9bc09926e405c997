"""toma 1.x: it retries with a smaller batch only on an error with CUDA's wording."""

from __future__ import annotations

import sys
from types import ModuleType

from torchport.core.runtime import Runtime


def recognize_out_of_memory(runtime: Runtime, cuda_memory: ModuleType) -> None:
    def is_out_of_memory(exception: BaseException) -> bool:
        return isinstance(exception, RuntimeError) and " out of memory" in str(exception)

    for owner in (cuda_memory, sys.modules.get("toma")):
        if hasattr(owner, "is_cuda_out_of_memory"):
            runtime.ledger.set(owner, "is_cuda_out_of_memory", is_out_of_memory)
