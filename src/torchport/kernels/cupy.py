"""CuPy 12 on, where it is installed without a GPU: a kernel stops at the user's line, not in a search for a driver."""

from __future__ import annotations

from types import ModuleType
from typing import Any, NoReturn

from torchport.compat.devices import device_count
from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime

# Each class, and the method with which it first needs the GPU.
_KERNELS = {
    "ElementwiseKernel": "__call__",
    "RawKernel": "__call__",
    "RawModule": "get_function",
    "ReductionKernel": "__call__",
}


def refuse_launches(runtime: Runtime, cupy: ModuleType) -> None:
    def refuse(kernel: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise not_portable(
            f"a cupy.{type(kernel).__name__} cannot be launched without an NVIDIA GPU",
            "Write that step with torch operations, or turn off the option that selects the kernel.",
        )

    for name, method in _KERNELS.items() if not device_count("cuda") else ():
        if isinstance(original := getattr(cupy, name, None), type):
            runtime.ledger.set(cupy, name, type(name, (original,), {method: refuse}))
