"""Reporting that a double parameter is not of the exact class that it has on CUDA. `type` cannot be patched."""

from __future__ import annotations

from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime
from torchport.ops.dtypes.float64.tensor import HostBacked


def install(runtime: Runtime) -> None:
    def noting(original: Function) -> Function:
        return lambda cls, /, *args, **kwargs: note_class(runtime, original(cls, *args, **kwargs))

    wrap(runtime.ledger, torch.nn.Parameter, "__new__", noting)


def note_class(runtime: Runtime, tensor: Any) -> Any:
    if isinstance(tensor, HostBacked) and isinstance(tensor, torch.nn.Parameter):
        runtime.events.substitution(
            "type() of a float64 parameter", "another class, for which isinstance holds", "differs", "float64-class"
        ).hit()
    return tensor
