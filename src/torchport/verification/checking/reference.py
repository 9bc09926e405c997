"""What the CPU makes of a call: at the call's own precision, in float64, and with its inputs nudged."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torchport.compat.schemas import map_tensors
from torchport.gpus.random import drawing_from
from torchport.gpus.random.streams import CudaGenerator
from torchport.host import HOST
from torchport.verification.checking import families
from torchport.verification.checking.calls import HALVES, Call
from torchport.verification.checking.cpu_versions import cpu_version_of
from torchport.verification.checking.own_generator import taking_generator

MASKED = -5000.0  # below it a score is masked: programs use -1e4, -1e9, the least number or minus infinity
# The CPU lacks this case, as opposed to the arguments being wrong.
_LACKING = re.compile(
    r"not (yet |currently )?(implemented|supported)|unsupported|(only|n't|not) supports?|only (available|implemented)"
    r"|dtype|scalar ?type|could not run|device|cuda|mps|memory|contiguous|stride",
    re.IGNORECASE,
)


class UncheckableError(Exception):
    """This call cannot be judged. The text is the reason, short enough to group calls by."""


def is_lacking(error: Exception) -> bool:
    is_about_arguments = isinstance(error, RuntimeError | IndexError | ValueError)
    if isinstance(error, IndexError):
        return False
    return not is_about_arguments or isinstance(error, NotImplementedError) or bool(_LACKING.search(str(error)))


def for_host(call: Call) -> Call:
    """A call whose tensors are already on the host, with its other mentions of the device removed."""
    changes = {"device": HOST, "pin_memory": False, "generator": None, "non_blocking": False}
    return call.replace(**{name: value for name, value in changes.items() if call.arguments.get(name) is not None})


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _double(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def in_float64(call: Call) -> Call:
    doubled = call.map(lambda _, tensor: tensor.to(_double(tensor.dtype)))
    doubled = doubled.map(lambda _, dtype: _double(dtype), torch.dtype)
    return doubled.replace(half_to_float=False) if "half_to_float" in call.arguments else doubled


def run_on_host(call: Call, generator: torch.Generator | None = None) -> tuple[Call, Any]:
    """Run a host call on copies of the arguments that it writes. Returns the call with those, and its result.

    A random op draws from `generator`, or else from a fixed seed.
    """
    op = call.op
    call = call.map(lambda name, tensor: _writable(tensor) if name in op.writes else tensor)
    function = cpu_version_of(op)
    stream: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if op.is_seeded and (call.is_random or call.dropout or op.namespace != "aten"):
        generator = generator or torch.Generator(HOST).manual_seed(0)
        is_cudas = isinstance(generator, CudaGenerator)
        takes_generator = call.is_random and "generator" in op.defaults
        if takes_generator:
            call = call.replace(generator=generator)
        elif function is None and not is_cudas and (other_form := taking_generator(op)):
            function, takes_generator = functools.partial(other_form, generator=generator), True
        if not takes_generator or is_cudas:
            stream = drawing_from(generator)
    elif op.namespace != "aten":
        stream = _refusing_draws()
    with stream:
        return call, _run_widened(call, function)


def _writable(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor).copy_(tensor)


def _run_widened(call: Call, function: Any) -> Any:
    """Many CPUs take minutes over half-precision products. They accumulate in float32, so compute in that."""
    dtypes = [tensor.dtype for _, tensor in call.leaves() if tensor.is_floating_point()]
    if call.op.family not in families.PRODUCTS or call.op.writes or not dtypes or dtypes[0] not in HALVES:
        return call.run(function)
    result = call.map(lambda _, tensor: tensor.float() if tensor.dtype == dtypes[0] else tensor).run(function)
    wanted = call.get("out_dtype") or dtypes[0]
    return map_tensors(lambda tensor: tensor.to(wanted) if tensor.dtype == torch.float32 else tensor, result)


@contextlib.contextmanager
def _refusing_draws() -> Iterator[None]:
    generator = torch.default_generator
    before = generator.get_state()
    try:
        yield
    finally:
        drew = not torch.equal(before, generator.get_state())
        if drew:
            generator.set_state(before)
    if drew:
        raise UncheckableError("it draws random numbers without being tagged as random")


def nudged(precise: Call, steps: dict[str, float], only: str | None, seed: int) -> Call:
    """A float64 call with inputs moved by their rounding step: argument `only` upward, or else all at random."""
    generator = torch.Generator(HOST).manual_seed(seed)

    def nudge(name: str, tensor: Tensor) -> Tensor:
        if not is_inexact(tensor.dtype) or name not in steps or (only is not None and name != only):
            return tensor
        if only is not None:
            return tensor * (1 + steps[name])
        if tensor.dim() == 0:  # a flag or a step count, as often as not
            return tensor
        factor = torch.empty(tensor.shape, dtype=torch.float64, device=HOST)
        factor.uniform_(1 - steps[name], 1 + steps[name], generator=generator)
        if precise.op.family in families.SOFTMAXES:  # one token would win a row that is all masked
            factor.masked_fill_(tensor < MASKED, 1)
        return tensor * factor

    return precise.map(nudge)
