"""The memory and naming queries of pynvml (nvidia-ml-py 11 to 13).

A reading that the device cannot give raises `NVMLError_NotSupported`, as on an NVIDIA card without that sensor.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from torchport.core.errors import TorchportError, not_portable
from torchport.standins import usage
from torchport.standins.nvml import readings

NVML_ERROR_INVALID_ARGUMENT, NVML_ERROR_NOT_SUPPORTED = 2, 3
NVML_TEMPERATURE_GPU = 0
nvmlMemory_v2 = 0x02000028


class NVMLError(TorchportError):
    value: int


class NVMLError_InvalidArgument(NVMLError):
    value = NVML_ERROR_INVALID_ARGUMENT


class NVMLError_NotSupported(NVMLError):
    value = NVML_ERROR_NOT_SUPPORTED


class NVMLError_LibraryNotFound(NVMLError):
    """Never raised here; programs name it in their handlers."""


class NVMLError_DriverNotLoaded(NVMLError):
    """Likewise."""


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
    return readings.listed_gpus()


def nvmlDeviceGetHandleByIndex(index: int) -> _Handle:
    if index not in range(readings.listed_gpus()):
        raise NVMLError_InvalidArgument(*not_portable(f"there is no GPU {index!r}", "Use index 0.").args)
    return _Handle(index)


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


def nvmlSystemGetDriverVersion() -> str:
    return "N/A"


def _measure() -> readings.Figures:
    usage.count("pynvml", "the real device's memory figures", "differs")
    return readings.measure()


def _unsupported(name: str) -> Callable[..., NoReturn]:
    def query(*args: Any) -> NoReturn:
        error = not_portable(f"this device has no reading for {name}", "Skip it, or catch pynvml.NVMLError.")
        raise NVMLError_NotSupported(*error.args)

    return query


nvmlDeviceGetFanSpeed = _unsupported("nvmlDeviceGetFanSpeed")
nvmlDeviceGetPowerUsage = _unsupported("nvmlDeviceGetPowerUsage")
nvmlDeviceGetTemperature = _unsupported("nvmlDeviceGetTemperature")
nvmlDeviceGetTotalEnergyConsumption = _unsupported("nvmlDeviceGetTotalEnergyConsumption")
nvmlDeviceGetUtilizationRates = _unsupported("nvmlDeviceGetUtilizationRates")

__all__ = [name for name in dir() if name.lower().startswith("nvml")]
