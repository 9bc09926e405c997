"""The methods that copy one tensor into another, or into its likeness. `.to` and the factories are in placement."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function_variadic as is_overridden

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import DisableTorchFunction
from torchport.core.runtime import Runtime
from torchport.redirect.copies.staging import Staging, is_on_host


def install(runtime: Runtime, staging: Staging) -> None:
    """Each is one wrapper that also serves float64 and float8, through `recover`: all three are called often."""
    for name, make in {"copy_": _copying, "__setitem__": _assigning, "type_as": _converting}.items():
        with runtime.feature(f"copies by Tensor.{name}"):
            wrap(runtime.ledger, Tensor, name, functools.partial(make, staging, runtime.recover))
    wrap(runtime.ledger, torch.UntypedStorage, "copy_", functools.partial(_copying_storage, staging))


def _are_apart(one: Tensor, other: Tensor) -> bool:
    with DisableTorchFunction():
        return is_on_host(one) is not is_on_host(other)


def _copying(staging: Staging, recover: Function, original: Function) -> Function:
    def copy_(self: Tensor, other: Any, non_blocking: Any = False) -> Any:
        if isinstance(other, Tensor) and (
            _are_apart(self, other)
            if is_overridden(self, other)
            # Of the uploads, only one with a backward pass or that does not block can go wrong.
            else (not other.is_cpu if self.is_cpu else other.is_cpu and (non_blocking or other.requires_grad))
        ):
            other = staging.for_copy(self, other)
            if non_blocking is True:
                staging.blocked.hit()
                non_blocking = False
        try:
            return original(self, other) if non_blocking is False else original(self, other, non_blocking)
        except Exception as error:
            if (result := recover(error, original, (self, other), {})) is NotImplemented:
                raise
            return result

    return copy_


def _assigning(staging: Staging, recover: Function, original: Function) -> Function:
    def __setitem__(self: Tensor, index: Any, value: Any, /) -> Any:
        if isinstance(value, Tensor) and (is_overridden(self, value) or self.is_cpu is not value.is_cpu):
            value = staging.for_copy(self, value, into_part=True)
        try:
            return original(self, index, value)
        except Exception as error:
            if (result := recover(error, original, (self, index, value), {})) is NotImplemented:
                raise
            return result

    return __setitem__


def _converting(staging: Staging, recover: Function, original: Function) -> Function:
    def type_as(self: Tensor, other: Any) -> Any:
        if isinstance(other, Tensor) and (is_overridden(self, other) or self.is_cpu is not other.is_cpu):
            self = staging.for_conversion(self, other, None)
        try:
            return original(self, other)
        except Exception as error:
            if (result := recover(error, original, (self, other), {})) is NotImplemented:
                raise
            return result

    return type_as


def _copying_storage(staging: Staging, original: Function) -> Function:
    def copy_(self: Any, src: Any, non_blocking: Any = None) -> Any:
        if non_blocking is True and self.device != getattr(src, "device", None):
            staging.blocked.hit()
            non_blocking = False
        return original(self, src, non_blocking)

    return copy_
