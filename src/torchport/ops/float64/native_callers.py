"""The parts of torch that compute on doubles without asking their class: torch.func, TorchScript and DDP."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from torchport.core.internals.float64 import FUNCTION_TRANSFORMS, private
from torchport.core.wrapping import wrap
from torchport.ops.float64.tensor import HostBacked
from torchport.ops.schemas import tensors_in

if TYPE_CHECKING:
    from torchport.ops.float64.support import Function, Support


def install(support: Support) -> None:
    runtime = support.runtime

    def cover(owner: Any, name: str, has_doubles: Callable[[Any], bool]) -> None:
        wrap(runtime.ledger, owner, name, functools.partial(_with_mode_if, support, has_doubles))

    with runtime.feature("float64 in torch.func"):
        for alias in FUNCTION_TRANSFORMS:
            cover(*private.place(alias), lambda values: _any_double(private.leaves(values)))
    for owner in (torch.ScriptFunction, torch.ScriptMethod):
        cover(owner, "__call__", lambda values: _any_double(tensors_in(values)))
    with runtime.feature("float64 in DistributedDataParallel"):  # it allocates its buckets in these two
        cover(torch.nn.parallel.DistributedDataParallel, "__init__", lambda values: _has_double_parameters(values[1:]))
        cover(*private.place("before_ddp_forward"), lambda values: _has_double_parameters(values[:1]))


def _with_mode_if(support: Support, has_doubles: Callable[[Any], bool], original: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not has_doubles((*args, *kwargs.values())):
            return original(*args, **kwargs)
        return support.call_and_mark(original, args, kwargs)

    return wrapper


def _any_double(values: Any) -> bool:
    return any(isinstance(value, HostBacked) for value in values)


def _has_double_parameters(values: Any) -> bool:
    return any(isinstance(value, torch.nn.Module) and _any_double(value.parameters()) for value in values)
