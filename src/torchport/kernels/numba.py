"""numba 0.57 on: launching a `cuda.jit` kernel stops at the user's line, not in a search for a driver."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime


def refuse_launches(runtime: Runtime, cuda: ModuleType) -> None:
    kernel_class: Any = getattr(sys.modules.get("numba.cuda.dispatcher"), "CUDADispatcher", None)
    if kernel_class is None:  # NUMBA_ENABLE_CUDASIM=1, which runs kernels on the CPU
        return

    def make(original: Function) -> Function:
        def launcher(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            if cuda.is_available():
                return original(kernel, *args, **kwargs)
            raise not_portable(
                f"the numba.cuda kernel {kernel.__name__} cannot be launched without an NVIDIA GPU",
                "Write that step with torch operations or numba.njit, or turn off the option that selects the kernel.",
            )

        return launcher

    for name in ("__getitem__", "forall"):
        wrap(runtime.ledger, kernel_class, name, make)
