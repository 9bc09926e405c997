"""pynvml's errors. Most are never raised here; programs name them in their handlers."""

from __future__ import annotations

import sys
from types import FrameType

from torchport.core.callers import package_of
from torchport.core.errors import TorchportError, not_portable
from torchport.core.optional_imports import is_guarded

NVML_ERROR_UNINITIALIZED, NVML_ERROR_INVALID_ARGUMENT, NVML_ERROR_NOT_SUPPORTED, NVML_ERROR_NO_PERMISSION = 1, 2, 3, 4
NVML_ERROR_NOT_FOUND, NVML_ERROR_DRIVER_NOT_LOADED, NVML_ERROR_LIBRARY_NOT_FOUND = 6, 9, 12
NVML_ERROR_FUNCTION_NOT_FOUND, NVML_ERROR_GPU_IS_LOST, NVML_ERROR_UNKNOWN = 13, 15, 999
_HANDLED = frozenset({"NVMLError", "NVMLError_NotSupported"})


class NVMLError(TorchportError):
    value: int


class NVMLError_Uninitialized(NVMLError):
    value = NVML_ERROR_UNINITIALIZED


class NVMLError_InvalidArgument(NVMLError):
    value = NVML_ERROR_INVALID_ARGUMENT


class NVMLError_NotSupported(NVMLError):
    value = NVML_ERROR_NOT_SUPPORTED


class NVMLError_NoPermission(NVMLError):
    value = NVML_ERROR_NO_PERMISSION


class NVMLError_NotFound(NVMLError):
    value = NVML_ERROR_NOT_FOUND


class NVMLError_DriverNotLoaded(NVMLError):
    value = NVML_ERROR_DRIVER_NOT_LOADED


class NVMLError_LibraryNotFound(NVMLError):
    value = NVML_ERROR_LIBRARY_NOT_FOUND


class NVMLError_FunctionNotFound(NVMLError):
    value = NVML_ERROR_FUNCTION_NOT_FOUND


class NVMLError_GpuIsLost(NVMLError):
    value = NVML_ERROR_GPU_IS_LOST


class NVMLError_Unknown(NVMLError):
    value = NVML_ERROR_UNKNOWN


def not_supported(query: str) -> NVMLError:
    error = not_portable(f"this device has no reading for {query}", "Skip it, or catch pynvml.NVMLError.")
    return NVMLError_NotSupported(*error.args)


def refuse_if_handled(query: str) -> None:
    """Code that is ready for a card without this reading is told that this is one."""
    caller: FrameType = sys._getframe(1)
    while package_of(caller) == "torchport" and caller.f_back:
        caller = caller.f_back
    if _HANDLED.intersection(caller.f_code.co_names) or is_guarded(caller, _HANDLED):
        raise not_supported(query)


__all__ = [name for name in dir() if name.startswith("NVML")]
