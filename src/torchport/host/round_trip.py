"""The last resort: running one op on the CPU, as if it had run on the device."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch

from torchport.compat.private_names import (
    DispatchKey,
    DispatchKeySet,
    _DisableAutocast,
    _should_allow_numbers_as_tensors,
)
from torchport.compat.schemas import Op, Signature, map_tensors, signature_of, tensors_in, with_numbers_as_tensors
from torchport.host.mps_ops import cpu_version

HOST = torch.device("cpu")
_HALF_TYPES = (torch.float16, torch.bfloat16)
_NO_HALF_KERNEL = re.compile(r"not implemented for '(Half|BFloat16)'")


def run_on_host(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], device: torch.device) -> Any:
    """Call `op` on host copies of its arguments. Results, and changes to arguments, end up on `device`.

    Meant for code below autograd, such as a kernel or a dispatch mode. A random op is seeded from the device's
    stream, and leaves the host's alone.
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
            halves = [each.dtype for each in tensors_in(list(named.values())) if each.dtype in _HALF_TYPES]
            if not (halves and _NO_HALF_KERNEL.search(str(error))):
                raise
        return _round_trip(op, named, len(args), device, halves[0])


def _round_trip(
    op: Op, named: dict[str, Any], positional: int, device: torch.device, widened: torch.dtype | None
) -> Any:
    signature = signature_of(op)
    copies: dict[int, torch.Tensor] = {}  # by id, so that a tensor passed twice is still one tensor

    def lower(tensor: torch.Tensor, is_out: bool = False) -> torch.Tensor:
        if id(tensor) not in copies:
            blank = is_out and tensor.layout == torch.strided and tensor.device != HOST
            copy = torch.empty_like(tensor, device=HOST) if blank else tensor.to(HOST)
            copies[id(tensor)] = copy.float() if copy.dtype == widened else copy
        return copies[id(tensor)]

    lowered = {name: map_tensors(lower, value) for name, value in named.items() if name not in signature.outs}
    lowered.update({name: map_tensors(lambda out: lower(out, True), named[name]) for name in signature.outs})
    if "device" in signature.arguments:
        lowered["device"] = HOST
    with _device_randomness(op, signature, lowered, device):
        args = [lowered.pop(name) for name in signature.arguments[:positional]]
        result = (cpu_version(op) or op)(*args, **lowered)

    originals = {}
    for target in tensors_in([named.get(name) for name in signature.written]):
        originals[id(copies[id(target)])] = target
        store(target, copies[id(target)])

    def lift(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in originals:
            return originals[id(tensor)]
        return (tensor.to(widened) if widened and tensor.dtype == torch.float32 else tensor).to(device)

    return map_tensors(lift, result)


def store(target: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """Write a result into an `out=` or in-place argument, resizing it as a kernel would."""
    if target is value:
        return target
    if target.is_sparse:
        target.sparse_resize_and_clear_(value.shape, value.sparse_dim(), value.dense_dim())
    elif target.shape != value.shape:
        target.resize_(value.shape)
        if not value.is_contiguous():  # channels last, or LAPACK's column order
            target.as_strided_(value.shape, torch.empty_like(value, device="meta").stride())
    return target.copy_(value)


@contextlib.contextmanager
def _device_randomness(op: Op, signature: Signature, lowered: dict[str, Any], device: torch.device) -> Iterator[None]:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        yield
        return
    # Three short draws, because some devices make their integers from float32.
    draws = torch.randint(2**21, (3,), generator=lowered.get("generator"), device=device).tolist()
    seed = draws[0] << 42 | draws[1] << 21 | draws[2]
    seed ^= seed >> 32  # the CPU's generator reads only the low 32 bits
    if "generator" in signature.arguments:
        lowered["generator"] = torch.Generator(HOST).manual_seed(seed)
        yield
        return
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(state)
