"""Translating the device that a program names, and showing it the device that it was written for."""

from __future__ import annotations

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torchport.core.runtime import Runtime

# Module -> the feature's name in a warning. Each has `install(redirect)` and decides itself whether it is needed.
_FEATURES = {
    "placement": "placement on a named device",
    "default_context": "torch's default device",
    "kernels": "CUDA kernels written in Python",
    "view": "showing tensors on the written-for device",
    "presence": "showing the written-for device as present",
    "cuda_device": "the torch.cuda device functions",
    "mps_device": "the torch.mps functions",
    "unsupported": "refusing CUDA-only functions",
    "memory": "memory statistics",
    "pinned": "pinned memory",
    "streams": "streams and events",
    "graphs": "CUDA graphs",
    "rng": "the device's random stream",
    "accelerator": "torch.accelerator",
    "amp": "mixed precision",
    "legacy_types": "legacy tensor types",
    "storages": "storages on a named device",
    "checkpoints": "portable checkpoints",
    "samplers": "shuffling under a default device",
    "switches": "attention and optimizer switches",
    "profiling": "the profiler and NVTX",
    "distributed": "nccl over gloo",
    "data_parallel": "DataParallel",
    "ddp": "DistributedDataParallel and SyncBatchNorm",
    "compiled": "device queries under torch.compile",
    "scripted": "devices in TorchScript",
}


def install(runtime: Runtime, *, for_whole_process: bool = False) -> None:
    from torchport.redirect.context import Redirect

    redirect = Redirect(runtime, for_whole_process)
    for module, feature in _FEATURES.items():
        with runtime.feature(feature):
            importlib.import_module(f"{__name__}.{module}").install(redirect)
