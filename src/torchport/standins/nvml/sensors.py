"""pynvml's readings that this device cannot give. No number is made up for any of them.

Code that handles `NVMLError` gets `NVMLError_NotSupported`, as from an NVIDIA card without that sensor. Other code only
logs the value as a rule, so it gets NaN and a row in the summary, and the error only if it compares the value.
A query for anything but a quantity always raises.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, NoReturn

from torchport.standins import usage
from torchport.standins.nvml.errors import not_supported, refuse_if_handled

NVML_TEMPERATURE_GPU = 0
NVML_CLOCK_GRAPHICS, NVML_CLOCK_SM, NVML_CLOCK_MEM, NVML_CLOCK_VIDEO = range(4)
NVML_PCIE_UTIL_TX_BYTES, NVML_PCIE_UTIL_RX_BYTES = range(2)


class _Utilization(NamedTuple):
    gpu: float
    memory: float


class _Unknown(float):
    """A NaN that can be scaled and logged. A plain one fails every comparison, so a wait for an idle GPU never ends."""

    query: str

    def __new__(cls, query: str) -> _Unknown:
        unknown = super().__new__(cls, math.nan)
        unknown.query = query
        return unknown

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (math.nan,)

    def _refuse(self, *other: Any) -> NoReturn:
        raise not_supported(self.query)

    def _stay_unknown(self, other: Any) -> Any:
        return self if isinstance(other, int | float) else NotImplemented

    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __bool__ = __int__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _stay_unknown
    __truediv__ = __rtruediv__ = __floordiv__ = _stay_unknown
    __hash__ = float.__hash__


def _unknown(query: str) -> float:
    refuse_if_handled(query)
    usage.count(f"pynvml.{query}", "NaN: this device has no such reading", "differs")
    return _Unknown(query)


def nvmlDeviceGetUtilizationRates(handle: Any) -> _Utilization:
    unknown = _unknown("nvmlDeviceGetUtilizationRates")
    return _Utilization(unknown, unknown)


def nvmlDeviceGetTemperature(handle: Any, sensor: int) -> float:
    return _unknown("nvmlDeviceGetTemperature")


def nvmlDeviceGetClockInfo(handle: Any, type: int) -> float:
    return _unknown("nvmlDeviceGetClockInfo")


def nvmlDeviceGetMaxClockInfo(handle: Any, type: int) -> float:
    return _unknown("nvmlDeviceGetMaxClockInfo")


def nvmlDeviceGetFanSpeed(handle: Any) -> float:
    return _unknown("nvmlDeviceGetFanSpeed")


def nvmlDeviceGetPowerUsage(handle: Any) -> float:
    return _unknown("nvmlDeviceGetPowerUsage")


def nvmlDeviceGetPowerManagementLimit(handle: Any) -> float:
    return _unknown("nvmlDeviceGetPowerManagementLimit")


def nvmlDeviceGetEnforcedPowerLimit(handle: Any) -> float:
    return _unknown("nvmlDeviceGetEnforcedPowerLimit")


def nvmlDeviceGetTotalEnergyConsumption(handle: Any) -> float:
    return _unknown("nvmlDeviceGetTotalEnergyConsumption")


def nvmlDeviceGetPcieThroughput(device: Any, counter: int) -> float:
    return _unknown("nvmlDeviceGetPcieThroughput")


def nvmlDeviceGetPciInfo(handle: Any) -> NoReturn:
    raise not_supported("nvmlDeviceGetPciInfo")


def nvmlDeviceGetSerial(handle: Any) -> NoReturn:
    raise not_supported("nvmlDeviceGetSerial")


def nvmlDeviceGetPerformanceState(handle: Any) -> NoReturn:
    raise not_supported("nvmlDeviceGetPerformanceState")


def nvmlDeviceGetMigMode(device: Any) -> NoReturn:
    raise not_supported("nvmlDeviceGetMigMode")


def nvmlDeviceGetNvLinkState(device: Any, link: int) -> NoReturn:
    raise not_supported("nvmlDeviceGetNvLinkState")


__all__ = [name for name in dir() if name.startswith(("nvml", "NVML_"))]
