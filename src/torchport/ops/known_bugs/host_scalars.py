"""`on_device * on_host[i]`, as in every diffusion scheduler, uses `on_host[0]` instead.

The wheels up to 2.13 bind a host scalar by the start of its storage (https://github.com/pytorch/pytorch/issues/187117).
These ops are too hot for kernels in Python. So their functions are wrapped, and only on a device that shows the bug.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import DisableTorchFunction, _DisableTorchDispatch
from torchport.core.events import Substitution
from torchport.core.runtime import Runtime
from torchport.ops.limits.first_use import on_first_use

BUG, LAST = "cpu-scalar-view-offset", (2, 13)
_OPERATORS = "add sub mul truediv floordiv mod pow"
_COMPARISONS = "eq ne lt le gt ge"
_FUNCTIONS = f"""
    add sub subtract rsub mul multiply div divide true_divide floor_divide remainder fmod pow atan2 copysign hypot
    maximum minimum fmax fmin lerp clamp clip clamp_min clamp_max {_COMPARISONS}
"""


def install(runtime: Runtime) -> None:
    def wrap_if_wrong() -> None:
        if not _misreads(runtime.device):
            return
        row = runtime.events.substitution(f"arithmetic with a CPU element ({BUG})", "a copy of it", "same", "known-bug")
        methods = [
            *(f"__{form}{name}__" for name in _OPERATORS.split() for form in ("", "i")),
            *(f"__{name}__" for name in _COMPARISONS.split()),
            *(name + form for name in _FUNCTIONS.split() for form in ("", "_")),
        ]
        for owner, names in ((Tensor, methods), (torch, _FUNCTIONS.split())):
            for name in filter(functools.partial(hasattr, owner), names):
                make = _operator if name.startswith("__") else _function
                wrap(runtime.ledger, owner, name, functools.partial(make, row))

    on_first_use(runtime, wrap_if_wrong)


def _misreads(device: torch.device) -> bool:
    with DisableTorchFunction(), _DisableTorchDispatch():
        second = torch.arange(2, dtype=torch.float32, device="cpu")[1]
        return (torch.ones(2, dtype=torch.float32, device=device) * second).tolist() != [1, 1]


def _is_misread(value: Any) -> bool:
    """The exact type leaves out the fake tensors of tracers."""
    return type(value) is Tensor and value.is_cpu and not value.dim() and value.storage_offset() > 0


def _with_copies(row: Substitution, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    if not any(isinstance(each, Tensor) and each.is_mps for each in operands):
        return operands
    row.hit()
    return tuple(each.clone() if _is_misread(each) else each for each in operands)


def _operator(row: Substitution, original: Function) -> Function:
    def operator(self: Tensor, other: Any) -> Any:
        is_mixed = type(other) is Tensor and other.is_cpu is not self.is_cpu
        if is_mixed and (_is_misread(other) or _is_misread(self)):
            self, other = _with_copies(row, (self, other))
        return original(self, other)

    return operator


def _function(row: Substitution, original: Function) -> Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        operands = (*args, *kwargs.values()) if kwargs else args
        for each in operands:
            if type(each) is Tensor and each.is_cpu and _is_misread(each):
                operands = _with_copies(row, operands)
                return original(*operands[: len(args)], **dict(zip(kwargs, operands[len(args) :], strict=True)))
        return original(*args, **kwargs)

    return function
