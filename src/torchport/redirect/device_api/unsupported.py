"""The parts of `torch.cuda` that only an NVIDIA GPU can give. Each says so, with the user's line."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from torchport.compat.patching import replace
from torchport.core.errors import not_portable
from torchport.redirect.context import Redirect

_GUARD = "Remove the call, or make it only when a real NVIDIA GPU is there."
_PLAIN_TORCH = "Write it in plain PyTorch."
_SENSORS = "reads an NVIDIA GPU's sensors", _GUARD
_HANDLE = "deals in a raw CUDA handle or pointer, for a compiled CUDA extension", _PLAIN_TORCH
_ALLOCATOR = "controls CUDA's own allocator", _GUARD

# Module under torch -> name -> (why it cannot be ported, the next step). "*" is every function and class it defines.
_UNSUPPORTED: dict[str, dict[str, tuple[str, str]]] = {
    "cuda": {
        **dict.fromkeys(("temperature", "power_draw", "clock_rate", "utilization", "memory_usage"), _SENSORS),
        **dict.fromkeys(("current_blas_handle", "current_solver_handle", "get_stream_from_external"), _HANDLE),
        **dict.fromkeys(("ExternalStream", "caching_allocator_alloc", "caching_allocator_delete"), _HANDLE),
        **dict.fromkeys(("CUDAPluggableAllocator", "change_current_allocator", "MemPool", "use_mem_pool"), _ALLOCATOR),
        **dict.fromkeys(("caching_allocator_enable", "caching_allocator_disabled", "memory_snapshot"), _ALLOCATOR),
        **dict.fromkeys(("HostMemPool", "LocalizedAllocator"), _ALLOCATOR),
        "GreenContext": ("partitions an NVIDIA GPU", _GUARD),
    },
    "cuda.nccl": dict.fromkeys(
        ("all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "unique_id", "init_rank"),
        ("calls NCCL between several GPUs of one process", "Use torch.distributed, which torchport runs over gloo."),
    ),
    "cuda.gds": {"*": ("uses NVIDIA's GPUDirect Storage", "Use torch.load and torch.save.")},
    "cuda.tunable": {"*": ("tunes cuBLAS kernels", _GUARD)},
    "backends.cuda": dict.fromkeys(
        ("cublas_workspace_size", "cublaslt_workspace_size", "blas_workspace_size"), ("sizes cuBLAS's memory", _GUARD)
    ),
}


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda:
        return
    for path, reasons in _UNSUPPORTED.items():
        module: Any = torch
        for part in path.split("."):
            module = getattr(module, part, None)
        if "*" in reasons:
            reasons = dict.fromkeys(getattr(module, "__all__", ()), reasons["*"])
        owners = [module, torch.cuda.memory, torch.cuda.streams] if path == "cuda" else [module]
        for name, (reason, next_step) in reasons.items():
            stop = _raising(f"torch.{path}.{name} {reason}, and this is {redirect.real}", next_step)
            if isinstance(original := getattr(module, name, None), type):  # classes stay classes
                redirect.ledger.set(original, "__new__", staticmethod(stop))
            else:
                replace(redirect.ledger, owners, **{name: stop})


def _raising(problem: str, next_step: str) -> Callable[..., NoReturn]:
    def stop(*args: Any, **kwargs: Any) -> NoReturn:
        raise not_portable(problem, next_step)

    return stop
