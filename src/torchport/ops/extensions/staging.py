"""Calling a function that no schema describes on host copies of its tensors, with gradients and in-place writes."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import Function
from torchport.compat.private_names import _DisableAutocast
from torchport.compat.schemas import tensors_in
from torchport.core.events import Substitution
from torchport.host import HOST, RoundTrip
from torchport.host.round_trip import store

_HALF_TYPES = (torch.float16, torch.bfloat16)
_NO_HALF_KERNEL = re.compile(r"not implemented for '(Half|BFloat16)'")


def call_on_host(
    function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], device: torch.device, row: Substitution
) -> Any:
    """The copies are ordinary differentiable ones, so the function's own backward pass runs on the host too."""
    dtypes = [each.dtype for each in tensors_in((args, kwargs)) if each.device.type == device.type]
    if not dtypes:
        return function(*args, **kwargs)
    with _DisableAutocast():
        try:
            return _round_trip(function, args, kwargs, device, row, None)
        except RuntimeError as error:  # GPUs have half-precision kernels that the CPU lacks
            half = next((each for each in dtypes if each in _HALF_TYPES), None)
            if half is None or not _NO_HALF_KERNEL.search(str(error)):
                raise
        return _round_trip(function, args, kwargs, device, row, half)


def _round_trip(
    function: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    device: torch.device,
    row: Substitution,
    widened: torch.dtype | None,
) -> Any:
    def to_host(tensor: Tensor) -> Tensor:
        if tensor.device.type != device.type:
            return tensor
        return tensor.to(HOST).float() if tensor.dtype == widened else tensor.to(HOST)

    def to_device(tensor: Tensor) -> Tensor:
        return (tensor.to(widened) if widened and tensor.dtype == torch.float32 else tensor).to(device)

    trip = RoundTrip(to_host)
    host_args, host_kwargs = trip.down((args, kwargs))
    staged = [(each, trip.down(each)) for each in trip.arguments if each.device.type == device.type]
    # A kernel writes through a pointer, which leaves no trace but the values.
    watched = [(each, copy, copy.grad_fn, _bytes_of(copy).clone()) for each, copy in staged if _has_bytes(copy)]
    result = function(*host_args, **host_kwargs)
    for target, copy, history, before in watched:
        if copy.grad_fn is not history:  # a write that autograd knows of
            store(target, copy)
        elif copy.shape != target.shape:
            with torch.no_grad():
                store(target, copy)
        elif not torch.equal(_bytes_of(copy), before):
            target.data.copy_(copy.detach())
    result = trip.up(result, to_device, same=trip.arguments)
    trip.record(row)
    return result


def _bytes_of(tensor: Tensor) -> Tensor:
    """In which a NaN equals itself."""
    flat = tensor.detach().resolve_conj().resolve_neg().reshape(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8) if len(flat) < 2 else flat.contiguous().view(torch.uint8)


def _has_bytes(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_quantized and not torch.compiler.is_compiling()
