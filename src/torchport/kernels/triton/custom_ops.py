"""`torch.library.triton_op` as a plain custom op, which torch.compile and torch.export keep whole.

torch's own would show the kernel to its compiler. This module is imported at start-up, so it imports little.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime
from torchport.kernels.triton.back_ends import native_driver


class _Tracing(threading.local):
    """Whether an op runs on tensors without data, only to find the shapes of its results."""

    is_on = False


class _Skipped:
    def __getitem__(self, grid: object) -> Callable[..., None]:
        return lambda *args, **kwargs: None


def keep_ops_whole(runtime: Runtime, library: ModuleType) -> None:
    tracing = _Tracing()

    def without_launches(function: Function, *args: Any, **kwargs: Any) -> Any:
        before, tracing.is_on = tracing.is_on, True
        try:
            return function(*args, **kwargs)
        finally:
            tracing.is_on = before

    def making_ops(original: Function) -> Function:
        def triton_op(name: str, fn: Function | None = None, /, **options: Any) -> Any:
            if fn is None:
                return functools.partial(triton_op, name, **options)
            if native_driver(runtime):
                return original(name, fn, **options)
            op = torch.library.custom_op(name, fn, **options)
            op.register_fake(functools.partial(without_launches, fn))
            return op

        return triton_op

    def wrapping(original: Function) -> Function:
        def wrap_triton(kernel: Any, /) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return kernel
            if native_driver(runtime):
                return original(kernel)
            return _Skipped() if tracing.is_on else kernel

        return wrap_triton

    wrap(runtime.ledger, library, "triton_op", making_ops)
    wrap(runtime.ledger, library, "wrap_triton", wrapping)
