"""Calls that torch's Python code refuses on mps or the CPU, although the ops that they need are there."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import place
from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if runtime.device.type == "mps":
        _norm_as_on_cuda(runtime)
    runtime.on_import("torch.nn.attention.flex_attention", lambda _: _allow_flex_attention(runtime))


def _norm_as_on_cuda(runtime: Runtime) -> None:
    """`torch.norm` sends device types that it does not list down an older branch, which takes no dtype.

    A wrapper would stop TorchScript and dynamo from recognising the function, so mps takes CUDA's place in its list.
    """
    code = torch.norm.__code__
    constants = tuple("mps" if constant == "cuda" else constant for constant in code.co_consts)
    runtime.ledger.set(torch.norm, "__code__", code.replace(co_consts=constants))


def _allow_flex_attention(runtime: Runtime) -> None:
    """Uncompiled, it is made of ordinary ops in both directions. Only Inductor's kernels are limited."""
    substitution = runtime.events.substitution(
        "flex_attention", "its reference form, made of ordinary ops", "slower", "replaced-op"
    )

    def allowing(validate: Function) -> Function:
        def validate_device(query: Tensor, key: Tensor, value: Tensor) -> None:
            if torch.compiler.is_compiling() or {each.device.type for each in (query, key, value)} != {
                runtime.device.type
            }:
                validate(query, key, value)
                return
            try:
                validate(query, key, value)
            except (NotImplementedError, ValueError):
                substitution.hit()

        return validate_device

    wrap(runtime.ledger, *place("_validate_device"), allowing)
