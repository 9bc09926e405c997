"""Translating the device that a program names, and showing it the device that it was written for."""

from __future__ import annotations

import importlib

from torchport.core.features import Feature
from torchport.core.runtime import Runtime

# Each module has `install(redirect)` and decides itself whether it is needed.
_FEATURES = {
    "placement": Feature("placement on a named device", required=True),
    "numbered_devices": Feature("torch.device with a number"),
    "default_context": Feature("torch's default device"),
    "kernels": Feature("CUDA kernels written in Python"),
    "view": Feature("showing tensors on the written-for device", required=True),
    "presence": Feature("showing the written-for device as present", required=True),
    "cuda_device": Feature("the torch.cuda device functions"),
    "mps_device": Feature("the torch.mps functions"),
    "unsupported": Feature("refusing CUDA-only functions"),
    "memory": Feature("memory statistics"),
    "pinned": Feature("pinned memory"),
    "streams": Feature("streams and events"),
    "graphs": Feature("CUDA graphs"),
    "rng": Feature("the device's random stream", required=True),
    "activation_checkpoints": Feature(
        "replaying random numbers in activation checkpoints",
        required_by=("torch.utils.checkpoint:checkpoint", "torch.utils.checkpoint:CheckpointFunction.apply"),
    ),
    "accelerator": Feature("torch.accelerator"),
    "amp": Feature("mixed precision", required=True),
    "legacy_types": Feature("legacy tensor types"),
    "storages": Feature("storages on a named device", required=True),
    "checkpoints": Feature("portable checkpoints"),
    "samplers": Feature("shuffling under a default device"),
    "switches": Feature("attention and optimizer switches"),
    "profiling": Feature("the profiler and NVTX"),
    "distributed": Feature("nccl over gloo"),
    "data_parallel": Feature("DataParallel"),
    "ddp": Feature("DistributedDataParallel and SyncBatchNorm"),
    "compiled": Feature("running the graphs that Inductor cannot build"),
    "scripted": Feature("devices in TorchScript"),
}


def install(runtime: Runtime) -> None:
    from torchport.redirect.context import Redirect

    redirect = Redirect(runtime)
    for module, feature in _FEATURES.items():
        with runtime.feature(*feature):
            importlib.import_module(f"{__name__}.{module}").install(redirect)
