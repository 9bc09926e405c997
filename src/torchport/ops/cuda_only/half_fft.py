"""Fourier transforms in half precision. torch's front end refuses them on most devices, before any kernel is chosen."""

from __future__ import annotations

import functools
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime

_TRANSFORMS = [f"{way}{kind}fft{dims}" for way in ("", "i") for kind in ("", "r", "h") for dims in ("", "2", "n")]
_WIDER = {torch.float16: torch.float32, torch.complex32: torch.complex64}
_NARROWER = {wide: narrow for narrow, wide in _WIDER.items()}


def install(runtime: Runtime) -> None:
    for name in _TRANSFORMS:
        wrap(runtime.ledger, torch.fft, name, functools.partial(_widening, runtime))


def _widening(runtime: Runtime, transform: Function) -> Function:
    def call(input: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return transform(input, *args, **kwargs)
        except RuntimeError:
            if input.dtype not in _WIDER or input.device.type != runtime.device.type or kwargs.get("out") is not None:
                raise
        result = transform(input.to(_WIDER[input.dtype]), *args, **kwargs)
        runtime.events.substitution("torch.fft in half precision", "float32, rounded", "same", "replaced-op").hit()
        return result.to(_NARROWER[result.dtype])

    return call
