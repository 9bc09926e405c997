"""Puts torchport's kernels, language and arrays into `numba.cuda`, where there is no NVIDIA GPU."""

from __future__ import annotations

import sys
from types import ModuleType

from torchport.compat.devices import device_count
from torchport.core.runtime import Runtime


def run_on_host(runtime: Runtime, cuda: ModuleType) -> None:
    if device_count("cuda") or sys.modules["numba"].config.ENABLE_CUDASIM:
        return
    from torchport.kernels.numba import arrays, kernel, language

    for name, value in {**language.NAMES, **arrays.NAMES, "jit": kernel.jit}.items():
        runtime.ledger.set(cuda, name, value)
