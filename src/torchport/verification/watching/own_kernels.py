"""Naming the kernels that a program launches without the dispatcher, which no mode sees."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.core.callers import package_of
from torchport.core.imports import on_import
from torchport.core.ledger import Ledger


def disclose_own_kernels(ledger: Ledger, disclose: Callable[[str], None]) -> None:
    def noticing(text: str, is_unseen: Callable[[], bool]) -> Callable[[Function], Function]:
        def make(original: Function) -> Function:
            def notice_and_call(*args: Any, **kwargs: Any) -> Any:
                if is_unseen():
                    disclose(text)
                return original(*args, **kwargs)

            return notice_and_call

        return make

    # Inductor's are checked as a part of their graph. Without CUDA, a Triton kernel runs as ordinary ops.
    metal = noticing(
        "the program's own Metal kernels", lambda: package_of(sys._getframe(2)) not in ("torch", "torchport")
    )
    triton = noticing("the program's own Triton kernels", torch.cuda.is_initialized)
    wrap(ledger, torch.mps, "compile_shader", metal)
    if torch.version.cuda:
        on_import(ledger, "triton.runtime.jit", lambda module: wrap(ledger, module.JITFunction, "run", triton))
