"""Triton 2.1 to 3.x, where it is installed: a launch stops at the user's line, not in a search for a driver."""

from __future__ import annotations

from types import ModuleType
from typing import Any, NoReturn

from torchport.compat.patching import Function, replace, wrap
from torchport.core.runtime import Runtime
from torchport.kernels.triton.definitions import launch_error


def refuse_launches(runtime: Runtime, jit: ModuleType) -> None:
    # Intel's GPUs have a Triton of their own, and TRITON_INTERPRET=1 runs kernels through another class.
    if runtime.device.type == "xpu" or not isinstance(vars(jit).get("JITFunction"), type):
        return

    def run(kernel: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise launch_error(kernel)

    def make(original: Function) -> Function:
        def launcher(kernel: Any, grid: object) -> object:
            inner = kernel
            while not isinstance(inner, jit.JITFunction) and hasattr(inner, "fn"):  # through autotuners and heuristics
                inner = inner.fn
            if isinstance(inner, jit.JITFunction):
                raise launch_error(inner)
            return original(kernel, grid)

        return launcher

    wrap(runtime.ledger, jit.KernelInterface, "__getitem__", make)
    replace(runtime.ledger, [jit.JITFunction], run=run)
