"""Calling a C++ autocast kernel, which casts only the tensors that are on CUDA.

It is given empty tensors that claim to be. Each op that it calls on them runs on the tensors that they carry.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from torchport.compat.patching import Function
from torchport.compat.private_names import (
    DisableTorchFunction,
    DispatchKey,
    DispatchKeySet,
    _dispatch_tls_local_exclude_set,
    _dispatch_tls_local_include_set,
    _ExcludeDispatchKeyGuard,
    _ForceDispatchKeyGuard,
    _len_torch_dispatch_stack,
    _make_wrapper_subclass,
    _pop_torch_dispatch_stack,
    _push_on_torch_dispatch_stack,
)
from torchport.compat.schemas import Op, map_tensors
from torchport.redirect.context import Redirect

_CUDA = torch.device("cuda", 0)
_AUTOGRAD = DispatchKeySet(DispatchKey.AutogradFunctionality) | DispatchKeySet(DispatchKey.ADInplaceOrView)
_AUTOCAST = DispatchKeySet(DispatchKey.AutocastCUDA)


class _Carrier(torch.Tensor):
    carried: torch.Tensor
    call: _Call

    @classmethod
    def __torch_dispatch__(cls, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        carriers: list[_Carrier] = []
        map_tensors(carriers.append, (args, kwargs), cls)
        return carriers[0].call.run(op, args, kwargs or {})


class _Call:
    """Autograd and dispatch modes see the carried tensors only, in the state in which the op was called."""

    def __init__(self, redirect: Redirect) -> None:
        self._redirect, self.modes = redirect, list[Any]()
        self._keys = _dispatch_tls_local_include_set(), _dispatch_tls_local_exclude_set() | _AUTOCAST

    def load(self, tensor: torch.Tensor) -> torch.Tensor:
        if not self._redirect.locations.is_on_gpu(tensor):
            return tensor
        carrier = _make_wrapper_subclass(_Carrier, tensor.shape, dtype=tensor.dtype, device=_CUDA)
        carrier.carried, carrier.call = tensor, self
        return carrier

    def run(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = map_tensors(lambda named: self._redirect.names[named] or named, (args, kwargs), torch.device)
        with _pushed(self.modes), _ForceDispatchKeyGuard(*self._keys):
            result = op(*_unload(args), **_unload(kwargs))
        return map_tensors(self.load, result)


def call_as_on_cuda(redirect: Redirect, kernel: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = _Call(redirect)
    with DisableTorchFunction(), _popped() as call.modes, _ExcludeDispatchKeyGuard(_AUTOGRAD):
        args, kwargs = map_tensors(call.load, (args, kwargs))
        return _unload(kernel(_AUTOCAST | DispatchKeySet(DispatchKey.Python), *args, **kwargs))


def _unload(value: Any) -> Any:
    return map_tensors(lambda carrier: carrier.carried, value, _Carrier)


@contextlib.contextmanager
def _popped() -> Iterator[list[Any]]:
    modes = [_pop_torch_dispatch_stack(None) for _ in range(_len_torch_dispatch_stack())][::-1]
    try:
        yield modes
    finally:
        for mode in modes:
            _push_on_torch_dispatch_stack(mode)


@contextlib.contextmanager
def _pushed(modes: list[Any]) -> Iterator[None]:
    for mode in modes:
        _push_on_torch_dispatch_stack(mode)
    try:
        yield
    finally:
        for _ in modes:
            _pop_torch_dispatch_stack(None)
