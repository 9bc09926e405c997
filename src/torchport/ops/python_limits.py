"""Calls that torch's Python code refuses on mps, although the ops that they need are there."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from torchport.core.internals.ops import private
from torchport.core.runtime import Runtime
from torchport.core.wrapping import wrap

Function = Callable[..., Any]


def install(runtime: Runtime) -> None:
    wrap(runtime.ledger, torch, "norm", _casting_first)
    runtime.on_import("torch.nn.attention.flex_attention", lambda _: _allow_flex_attention(runtime))


def _casting_first(original: Function) -> Function:
    def norm(
        input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, out: Any = None, dtype: Any = None
    ) -> Any:
        if dtype is not None and isinstance(p, str) and input.is_mps:  # an older branch, which takes no dtype
            input, dtype = input.to(dtype), None
        return original(input, p, dim, keepdim, out, dtype)

    # TorchScript compiles the original's source, but looks its names up in the wrapper's globals.
    return FunctionType(norm.__code__, original.__globals__, "norm", norm.__defaults__, norm.__closure__)


def _allow_flex_attention(runtime: Runtime) -> None:
    """Uncompiled, it is made of ordinary ops in both directions. Only Inductor's kernels are limited."""
    substitution = runtime.events.substitution("flex_attention", "its reference form, made of ordinary ops", "slower")

    def allowing(validate: Function) -> Function:
        def validate_device(query: Tensor, key: Tensor, value: Tensor) -> None:
            if torch.compiler.is_compiling() or not (query.is_mps and key.is_mps and value.is_mps):
                validate(query, key, value)
                return
            try:
                validate(query, key, value)
            except (NotImplementedError, ValueError):
                substitution.hit()

        return validate_device

    wrap(runtime.ledger, *private.place("validate_flex_device"), allowing)
