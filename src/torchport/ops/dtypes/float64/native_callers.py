"""The parts of torch that compute on doubles without asking their class: torch.func, TorchScript and DDP."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import place, tree_leaves
from torchport.compat.schemas import tensors_in
from torchport.core.runtime import Runtime
from torchport.ops.dtypes.float64.tensor import HostBacked


def install(runtime: Runtime, call_with_mode: Function) -> None:
    def cover(owner: Any, name: str, has_doubles: Callable[[Any], bool]) -> None:
        wrap(runtime.ledger, owner, name, functools.partial(_with_mode_if, call_with_mode, has_doubles))

    with runtime.feature("float64 in torch.func"):
        for name in ("_flat_vmap", "grad_and_value_impl", "_vjp_with_argnums", "_jvp_with_argnums"):
            cover(*place(name), lambda values: _any_double(tree_leaves(values)))
    for owner in (torch.ScriptFunction, torch.ScriptMethod):
        cover(owner, "__call__", lambda values: _any_double(tensors_in(values)))
    with runtime.feature("float64 in DistributedDataParallel"):  # it allocates its buckets in these two
        cover(torch.nn.parallel.DistributedDataParallel, "__init__", lambda values: _has_double_parameters(values[1:]))
        cover(*place("DistributedDataParallel._pre_forward"), lambda values: _has_double_parameters(values[:1]))


def _with_mode_if(call_with_mode: Function, has_doubles: Callable[[Any], bool], original: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not has_doubles((*args, *kwargs.values())):
            return original(*args, **kwargs)
        return call_with_mode(original, args, kwargs)

    return wrapper


def _any_double(values: Any) -> bool:
    return any(isinstance(value, HostBacked) for value in values)


def _has_double_parameters(values: Any) -> bool:
    return any(isinstance(value, torch.nn.Module) and _any_double(value.parameters()) for value in values)
