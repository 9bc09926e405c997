"""Seeing the ops that run inside another: for a tensor subclass, in a third party's op, and in a higher-order op."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.private_attributes import is_tracing_tensor
from torchport.compat.private_names import DispatchKey, DispatchKeySet, _dispatch_key_for_device
from torchport.compat.schemas import tensors_in
from torchport.verification.checking import families
from torchport.verification.checking.calls import Call, Op
from torchport.verification.checking.check import is_subclass
from torchport.verification.watching.mode import Mode

# Their own code refuses to run under a mode, but does little besides calling the functions that it is given.
_CALLING_BODIES = (
    "cond",
    "while_loop",
    "while_loop_stack_output",
    "scan",
    "map_impl",
    "invoke_subgraph",
    "strict_mode",
)
# Their own code computes, with ordinary ops.
_COMPUTING = (
    *("flex_attention", "flex_attention_backward", "associative_scan", "out_dtype", "hints_wrapper", "with_effects"),
    *("auto_functionalized", "auto_functionalized_v2"),
)


class Inside:
    def __init__(self, mode: Mode) -> None:
        self._mode, self._thread = mode, threading.local()

    def is_handing_over(self) -> bool:
        """True once, as `of_subclass` calls the op again: the handler must then return NotImplemented."""
        return bool(vars(self._thread).pop("is_handing_over", False))

    def of_subclass(self, overload: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A subclass gets its turn with the mode still on only if the mode declines the op."""
        if any(map(is_tracing_tensor, types)):
            return overload(*args, **kwargs)
        if overload is torch.ops.aten.detach.default:  # on torch 2.9 each call of it makes another, without end
            return NotImplemented
        self._thread.is_handing_over = True
        try:
            with self._mode.seeing():
                return overload(*args, **kwargs)
        finally:
            self.is_handing_over()

    def can_enter(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether it is a third party's op that goes straight to the device's kernel."""
        if op.namespace == "aten" or op.namespace in families.COLLECTIVE_NAMESPACES | families.SILENT_NAMESPACES:
            return False
        tensors = list(tensors_in((args, kwargs)))
        is_dense = all(each.layout == torch.strided and not (each.is_nested or each.is_quantized) for each in tensors)
        return is_dense and not all(each.is_cpu for each in tensors)

    def of_custom_op(self, call: Call) -> Any:
        args, kwargs = call.split()
        with self._mode.seeing():
            return call.op.overload.redispatch(DispatchKeySet(_key_of(call.device)), *args, **kwargs)

    def of_higher_order(self, op: Any, device: torch.device | None, args: tuple[Any, ...], kwargs: Any) -> Any:
        name = op.name()
        if name in _CALLING_BODIES:
            return op(*(_WatchedBody(each, self._mode) if callable(each) else each for each in args), **kwargs)
        if name in _COMPUTING and device is not None and not any(map(is_subclass, tensors_in((args, kwargs)))):
            with self._mode.seeing():
                return op.dispatch(_key_of(device), *args, **kwargs)
        return op(*args, **kwargs)


def _key_of(device: torch.device) -> Any:
    return getattr(DispatchKey, _dispatch_key_for_device(device.type))


class _WatchedBody:
    def __init__(self, body: Callable[..., Any], mode: Mode) -> None:
        self._body, self._mode = body, mode

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._mode.seeing():
            return self._body(*args, **kwargs)
