"""Translating the device that a program names, and showing it the device that it was written for."""

from __future__ import annotations

import importlib

from torchport.core.features import Feature
from torchport.core.runtime import Runtime

# Each module has `install(redirect)` and decides itself whether it is needed.
_FEATURES = {
    "placement.on_device": Feature("placement on a named device", required=True),
    "placement.numbered_devices": Feature("torch.device with a number"),
    "placement.default_context": Feature("torch's default device"),
    "placement.dispatch_key": Feature("allocations on CUDA by torch.ops and C++"),
    "registrations.python_kernels": Feature("kernels registered for CUDA"),
    "queries.tensor_device": Feature("showing tensors on the written-for device", required=True),
    "queries.printing": Feature("printing device tensors on the CPU"),
    "queries.availability": Feature("showing the written-for device as present", required=True),
    "queries.exchange": Feature("reporting the real device in DLPack"),
    "queries.unreachable": Feature("reporting a GPU that cannot be reached"),
    "device_api.cuda_device": Feature("the torch.cuda device functions"),
    "device_api.mps_device": Feature("the torch.mps functions"),
    "device_api.unsupported": Feature("refusing CUDA-only functions"),
    "device_api.memory": Feature("memory statistics"),
    "placement.pinned": Feature("pinned memory"),
    "device_api.streams": Feature("streams and events"),
    "device_api.graphs": Feature("CUDA graphs"),
    "device_api.seeds": Feature("the device's random stream", required=True),
    "device_api.activation_checkpoints": Feature(
        "replaying random numbers in activation checkpoints",
        required_by=("torch.utils.checkpoint:checkpoint", "torch.utils.checkpoint:CheckpointFunction.apply"),
    ),
    "queries.accelerator": Feature("torch.accelerator"),
    "amp.autocast": Feature("mixed precision", required=True),
    "placement.legacy_types": Feature("legacy tensor types"),
    "placement.storages": Feature("storages on a named device", required=True),
    "placement.several_gpus": Feature("several GPUs", required=True),
    "queries.other_callers": Feature("the device in torch's tests, fake tensors and grouping"),
    "checkpoints": Feature("portable checkpoints"),
    "placement.samplers": Feature("shuffling under a default device"),
    "device_api.backend_flags": Feature("attention and optimizer switches"),
    "device_api.profiling": Feature("the profiler and NVTX"),
    "distributed.process_groups": Feature("nccl over gloo"),
    "distributed.sharding": Feature("FSDP, DTensor and device meshes"),
    "distributed.host_name": Feature("loopback for a host name that does not resolve"),
    "distributed.data_parallel": Feature("DataParallel"),
    "distributed.ddp": Feature("DistributedDataParallel and SyncBatchNorm"),
    "overrides.wrapper_subclasses": Feature("subclasses that state their own device"),
    "overrides.functions": Feature("showing placement calls to __torch_function__"),
    "overrides.dispatch_modes": Feature("showing CUDA's ops to dispatch modes"),
    "compilers.compiled": Feature("running the graphs that Inductor cannot build"),
    "compilers.several_gpus": Feature("several GPUs in compiled code", required=True),
    "compilers.scripted": Feature("devices in TorchScript"),
}


def install(runtime: Runtime) -> None:
    from torchport.redirect.context import Redirect

    redirect = Redirect(runtime)
    for module, feature in _FEATURES.items():
        with runtime.feature(*feature):
            importlib.import_module(f"{__name__}.{module}").install(redirect)
