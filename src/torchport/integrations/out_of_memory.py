"""toma 1.x and Lightning 1.x to 2.x retry with a smaller batch only on an error with CUDA's wording.

Placement calls are given that wording, but any other op raises the real device's own.
"""

from __future__ import annotations

from types import ModuleType

from torchport.core.runtime import Runtime

_WORDINGS = ("out of memory", "Invalid buffer size", "can't allocate memory")


def recognize_other_devices(runtime: Runtime, module: ModuleType) -> None:
    def is_out_of_memory(exception: BaseException) -> bool:
        return isinstance(exception, RuntimeError) and any(words in str(exception) for words in _WORDINGS)

    if hasattr(module, "is_cuda_out_of_memory"):
        runtime.ledger.set(module, "is_cuda_out_of_memory", is_out_of_memory)
