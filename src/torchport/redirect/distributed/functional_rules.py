"""NCCL's reductions for the functional collectives. They call a group from C++, past the rules of nccl_rules.py."""

from __future__ import annotations

import functools
from typing import Any

import torch

from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.patching import Function
from torchport.compat.private_names import current
from torchport.compat.schemas import map_tensors, tensors_in
from torchport.core.runtime import Runtime

_REDUCTIONS = ("_c10d_functional::all_reduce", "_c10d_functional::reduce_scatter_tensor")


def install(runtime: Runtime) -> None:
    kernels, size_of = Kernels(runtime.ledger), current("_get_group_size_by_name")
    for name in sorted(registered("CompositeExplicitAutograd")):
        for key in {"CPU", dispatch_key(runtime.device)} if name.startswith(_REDUCTIONS) else ():
            kernels.put_in_front(name, key, functools.partial(_as_nccl_does, size_of, name.endswith("_")))


def _as_nccl_does(size_of: Function, is_in_place: bool, present: Function) -> Function:
    def reduce(keys: Any, inputs: Any, reduction: str, /, *rest: Any, **kwargs: Any) -> Any:
        if reduction == "sum" and all(each.dtype == torch.bool for each in tensors_in(inputs)):
            reduction = "max"
        elif reduction == "avg" and all(each.is_floating_point() for each in tensors_in(inputs)):
            reduction, factor = "sum", 1 / size_of(rest[-1])
            inputs = map_tensors(lambda each: each.mul_(factor) if is_in_place else each * factor, inputs)
        return present(keys, inputs, reduction, *rest, **kwargs)

    return reduce
