"""The memory, naming and topology queries of pynvml (nvidia-ml-py 11 to 13). `sensors` has the other readings."""

from __future__ import annotations

import ctypes
import os
from typing import NamedTuple

import torch

from torchport.core.errors import not_portable
from torchport.gpus.cuda_version import cuda_version
from torchport.gpus.visible import installed_gpus
from torchport.standins import usage
from torchport.standins.nvml import readings
from torchport.standins.nvml.errors import NVMLError_InvalidArgument, NVMLError_NotFound, refuse_if_handled

NVML_COMPUTEMODE_DEFAULT = 0
nvmlMemory_v2 = 0x02000028


class _Handle(NamedTuple):
    gpu: int


class _Memory(NamedTuple):
    total: int
    free: int
    used: int
    reserved: int = 0


class _Process(NamedTuple):
    pid: int
    usedGpuMemory: int


def nvmlInit() -> None:
    """There is no library to load, or to unload."""


def nvmlInitWithFlags(flags: int) -> None:
    """Likewise."""


def nvmlShutdown() -> None:
    """Likewise."""


def nvmlDeviceGetCount() -> int:
    return installed_gpus()


def nvmlDeviceGetHandleByIndex(index: int) -> _Handle:
    if index not in range(installed_gpus()):
        advice = "Use index 0, or show more GPUs with --gpus."
        raise NVMLError_InvalidArgument(*not_portable(f"there is no GPU {index!r}", advice).args)
    return _Handle(index)


def nvmlDeviceGetHandleByUUID(uuid: str | bytes) -> _Handle:
    wanted = os.fsdecode(uuid).removeprefix("GPU-")
    for index in range(installed_gpus()):
        if readings.uuid(index) == f"GPU-{wanted}":
            return _Handle(index)
    raise NVMLError_NotFound(*not_portable(f"there is no GPU {uuid!r}", "Use nvmlDeviceGetHandleByIndex.").args)


def nvmlDeviceGetMinorNumber(handle: _Handle) -> int:
    return handle.gpu


def nvmlDeviceGetIndex(handle: _Handle) -> int:
    return handle.gpu


def nvmlDeviceGetUUID(handle: _Handle) -> str:
    return readings.uuid(handle.gpu)


def nvmlDeviceGetName(handle: _Handle) -> str:
    return _measure().name


def nvmlDeviceGetMemoryInfo(handle: _Handle, version: int | None = None) -> _Memory:
    now = _measure()
    return _Memory(now.total, now.free, now.used)


def nvmlDeviceGetComputeRunningProcesses(handle: _Handle) -> list[_Process]:
    now = _measure()
    return [_Process(now.pid, now.own)] if handle.gpu == now.own_gpu else []


nvmlDeviceGetComputeRunningProcesses_v2 = nvmlDeviceGetComputeRunningProcesses
nvmlDeviceGetComputeRunningProcesses_v3 = nvmlDeviceGetComputeRunningProcesses


def nvmlDeviceGetGraphicsRunningProcesses(handle: _Handle) -> list[_Process]:
    usage.count("pynvml's list of graphics processes", "an empty list", "differs")
    return []


def nvmlDeviceGetComputeMode(handle: _Handle) -> int:
    """Several processes may use the device."""
    return NVML_COMPUTEMODE_DEFAULT


def nvmlDeviceGetCudaComputeCapability(handle: _Handle) -> tuple[int, int]:
    usage.count("pynvml's compute capability", "the one that torch.cuda reports", "differs")
    return torch.cuda.get_device_capability()


def nvmlDeviceGetCpuAffinity(handle: _Handle, cpuSetSize: int) -> list[int]:
    """A mask of all cores, in words: none is nearer the device than another."""
    refuse_if_handled("nvmlDeviceGetCpuAffinity")  # the caller goes on to `os.sched_setaffinity`, which macOS lacks
    usage.count("pynvml's CPU affinity", "every core", "differs")
    mask, bits = 2 ** (os.cpu_count() or 1) - 1, 8 * ctypes.sizeof(ctypes.c_ulong)
    return [(mask >> word * bits) % 2**bits for word in range(cpuSetSize)]


def nvmlDeviceSetCpuAffinity(handle: _Handle) -> None:
    usage.count("pynvml's CPU affinity", "every core", "differs")


def nvmlSystemGetCudaDriverVersion() -> int:
    usage.count("pynvml's CUDA version", "the one that torch reports", "differs")
    major, minor, *_ = map(int, cuda_version().split("."))
    return 1000 * major + 10 * minor


nvmlSystemGetCudaDriverVersion_v2 = nvmlSystemGetCudaDriverVersion


def nvmlSystemGetDriverVersion() -> str:
    return "N/A"


nvmlSystemGetNVMLVersion = nvmlSystemGetDriverVersion


def _measure() -> readings.Figures:
    usage.count("pynvml", "the real device's memory figures", "differs")
    return readings.measure()


__all__ = [name for name in dir() if name.startswith(("nvml", "NVML_"))]
