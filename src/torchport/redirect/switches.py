"""Switches that only mean something on CUDA: the attention kernel, and capturable optimizers."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from torchport.core.internals.redirect import private
from torchport.core.wrapping import wrap
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if redirect.real == "cuda" or redirect.shown != "cuda":
        return
    _keep_math_attention(redirect)
    owner, name = private.place("capturable_devices")
    supported = getattr(owner, name)

    def with_real_device(original: Callable[..., list[str]]) -> Callable[..., list[str]]:
        return lambda supports_xla=True: [*original(supports_xla), real]

    real = redirect.real
    for optimizer in vars(torch.optim).values():  # each optimizer's module has imported it by name
        module = sys.modules.get(getattr(optimizer, "__module__", ""))
        if getattr(module, name, None) is supported:
            wrap(redirect.ledger, module, name, with_real_device)


def _keep_math_attention(redirect: Redirect) -> None:
    """A program that allows only CUDA's fused kernels must still find one. The switch reads as it was set."""
    set_math, allowed = private.current("set_math_attention"), private.current("get_math_attention")()
    set_math(True)
    redirect.ledger.defer(lambda: set_math(allowed))

    def allow(enabled: Any) -> None:
        nonlocal allowed
        allowed = bool(enabled)
        if not allowed:
            redirect.note("CUDA's fused attention kernels", f"{redirect.real}'s own attention", "slower")

    redirect.ledger.set(*private.place("set_math_attention"), allow)
    redirect.ledger.set(*private.place("get_math_attention"), lambda: allowed)
