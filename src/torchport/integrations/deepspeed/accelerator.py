"""In older releases, 0.16 among them, DeepSpeed's accelerator for mps is an outline whose methods return None."""

from __future__ import annotations

import contextlib
import functools
from types import ModuleType
from typing import Any

import torch

from torchport.core.runtime import Runtime

_TENSOR_TYPES = {
    "BFloat16Tensor": torch.bfloat16,
    "ByteTensor": torch.uint8,
    "FloatTensor": torch.float32,
    "HalfTensor": torch.float16,
    "IntTensor": torch.int32,
    "LongTensor": torch.int64,
}
_AS_IN_CUDA = ("memory_reserved", "max_memory_reserved", "memory_cached", "max_memory_cached", "memory_stats")


def complete_mps(runtime: Runtime, module: ModuleType) -> None:
    accelerator = getattr(module, "MPS_Accelerator", None)
    if accelerator is None or accelerator().communication_backend_name() is not None:
        return
    runtime.events.substitution("DeepSpeed's accelerator for mps", "a complete one", "same", "library-patch").hit()
    answers = {
        "communication_backend_name": "gloo",
        "is_synchronized_device": True,  # one queue, so DeepSpeed makes no streams
        "is_fp16_supported": True,
        "is_bf16_supported": True,
        "supported_dtypes": [torch.float32, torch.float16, torch.bfloat16],
    }
    methods: dict[str, Any] = {
        **{name: lambda self, answer=answer: answer for name, answer in answers.items()},
        **{name: _from_cuda(name.replace("cached", "reserved")) for name in _AS_IN_CUDA},
        **{name: staticmethod(functools.partial(_tensor, dtype)) for name, dtype in _TENSOR_TYPES.items()},
        "stream": lambda self, stream: contextlib.nullcontext(),
        "available_memory": lambda self, device_index=None: torch.cuda.mem_get_info()[0],
        "total_memory": lambda self, device_index=None: torch.cuda.mem_get_info()[1],
    }
    for name, method in methods.items():
        runtime.ledger.set(accelerator, name, method)


def _from_cuda(name: str) -> Any:
    return lambda self, device_index=None: getattr(torch.cuda, name)()


def _tensor(dtype: torch.dtype, *data: Any) -> torch.Tensor:
    """As `torch.cuda.FloatTensor` takes either values or sizes."""
    if all(isinstance(each, int) for each in data):
        return torch.empty(data or 0, dtype=dtype, device="mps")
    return torch.tensor(data[0], dtype=dtype, device="mps")
