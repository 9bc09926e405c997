"""The last resort: running one op on the CPU, as if it had run on the device."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import torch

from torchport.compat.private_names import (
    DispatchKey,
    DispatchKeySet,
    _DisableAutocast,
    _should_allow_numbers_as_tensors,
)
from torchport.compat.schemas import Op, signature_of, tensors_in, with_numbers_as_tensors
from torchport.gpus.random import drawing_from, host_generator
from torchport.gpus.random.streams import CudaGenerator
from torchport.host.mps_ops import cpu_version
from torchport.host.round_trip import HOST, RoundTrip

_HALF_TYPES = (torch.float16, torch.bfloat16)
_NO_HALF_KERNEL = re.compile(r"not implemented for '(Half|BFloat16)'")


def run_on_host(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], device: torch.device) -> Any:
    """Call `op` on host copies of its arguments. Results, and changes to arguments, end up on `device`.

    Meant for code below autograd, such as a kernel or a dispatch mode.
    """
    if op.is_view:  # a view moves no data, so the CPU's kernel suits any device
        return op.redispatch(DispatchKeySet(DispatchKey.CPU), *args, **kwargs)
    signature = signature_of(op)
    named = signature.bind(args, kwargs)
    if not _should_allow_numbers_as_tensors(signature.name.partition("::")[2]):
        named = with_numbers_as_tensors(signature, named)
    with _DisableAutocast():
        try:
            return _round_trip(op, named, len(args), device, None)
        except RuntimeError as error:  # GPUs have half-precision kernels that the CPU lacks
            halves = [each.dtype for each in tensors_in(named) if each.dtype in _HALF_TYPES]
            if not (halves and _NO_HALF_KERNEL.search(str(error))):
                raise
        return _round_trip(op, named, len(args), device, halves[0])


def _round_trip(
    op: Op, named: dict[str, Any], positional: int, device: torch.device, widened: torch.dtype | None
) -> Any:
    signature = signature_of(op)
    read = {id(each) for name, value in named.items() if name not in signature.outs for each in tensors_in(value)}

    def to_host(tensor: torch.Tensor) -> torch.Tensor:
        is_blank = id(tensor) not in read and tensor.layout == torch.strided and tensor.device != HOST
        copy = torch.empty_like(tensor, device=HOST) if is_blank else tensor.to(HOST)
        return copy.float() if copy.dtype == widened else copy

    def to_device(tensor: torch.Tensor) -> torch.Tensor:
        return (tensor.to(widened) if widened and tensor.dtype == torch.float32 else tensor).to(device)

    trip = RoundTrip(to_host)
    on_host = trip.down(named)
    if "device" in signature.arguments:
        on_host["device"] = HOST
    result = call_cpu_kernel(op, on_host, positional, device)
    written = [named.get(name) for name in signature.written]
    trip.write_back(written)
    return trip.up(result, to_device, same=written)


def call_cpu_kernel(op: Op, named: dict[str, Any], positional: int, device: torch.device) -> Any:
    """Call `op` on arguments that are on the host already. A random op draws from the stream of `device`."""
    names, stream = signature_of(op).arguments, contextlib.ExitStack()
    if torch.Tag.nondeterministic_seeded in op.tags:
        generator = host_generator(device, named.get("generator"))
        if "generator" in names:
            named["generator"] = generator
        if "generator" not in names or isinstance(generator, CudaGenerator):
            stream.enter_context(drawing_from(generator))
    with stream:
        args = [named.pop(name) for name in names[:positional]]
        return (cpu_version(op) or op)(*args, **named)
