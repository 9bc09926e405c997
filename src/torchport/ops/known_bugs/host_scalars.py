"""`on_device * on_host[i]`, as in every diffusion scheduler, uses `on_host[0]` instead.

The wheels up to 2.13 bind a host scalar by the start of its storage (https://github.com/pytorch/pytorch/issues/187117).
These ops are too hot for kernels in Python. So their functions are wrapped, and only on a device that shows the bug.
Operators such as `+` stay bare until the program has made such an element.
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
from torchport.ops.known_bugs.host_elements import is_element, on_first_element
from torchport.ops.limits.first_use import on_first_use

BUG, LAST = "cpu-scalar-view-offset", (2, 13)
_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_COMPARISONS = "eq ne lt le gt ge"
_FUNCTIONS = f"""
    add sub subtract rsub mul multiply div divide true_divide floor_divide remainder fmod pow atan2 arctan2 copysign
    hypot nextafter logaddexp logaddexp2 xlogy gcd lcm maximum minimum fmax fmin lerp clamp clip clamp_min clamp_max
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift logical_and logical_or logical_xor
    {_COMPARISONS} not_equal less less_equal greater greater_equal
"""


def install(runtime: Runtime) -> None:
    def guard_if_wrong() -> None:
        if not _misreads(runtime.device):
            return
        row = runtime.events.substitution(f"arithmetic with a CPU element ({BUG})", "a copy of it", "same", "known-bug")

        def wrap_each(owner: Any, names: list[str], make: Function) -> None:
            for name in filter(functools.partial(hasattr, owner), names):
                wrap(runtime.ledger, owner, name, functools.partial(make, row))

        # These cannot wait for an element: in `x.mul(table[i])` Python finds the method before it makes the element.
        wrap_each(torch, _FUNCTIONS.split(), _function)
        wrap_each(Tensor, [name + form for name in _FUNCTIONS.split() for form in ("", "_")], _function)
        operators = [f"__{form}{name}__" for name in _OPERATORS.split() for form in ("", "i")]
        operators += [f"__{name}__" for name in _COMPARISONS.split()]
        on_first_element(runtime.ledger, lambda: wrap_each(Tensor, operators, _operator))

    on_first_use(runtime, guard_if_wrong)


def _misreads(device: torch.device) -> bool:
    with DisableTorchFunction(), _DisableTorchDispatch():
        second = torch.arange(2, dtype=torch.float32, device="cpu")[1]
        return (torch.ones(2, dtype=torch.float32, device=device) * second).tolist() != [1, 1]


def _with_copies(row: Substitution, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    if not any(isinstance(each, Tensor) and each.is_mps for each in operands):
        return operands
    row.hit()
    return tuple(each.clone() if is_element(each) else each for each in operands)


def _operator(row: Substitution, original: Function) -> Function:
    def operator(self: Tensor, other: Any) -> Any:
        is_mixed = type(other) is Tensor and other.is_cpu is not self.is_cpu
        if is_mixed and (is_element(other) or is_element(self)):
            self, other = _with_copies(row, (self, other))
        return original(self, other)

    return operator


def _function(row: Substitution, original: Function) -> Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        operands = (*args, *kwargs.values()) if kwargs else args
        for each in operands:
            if type(each) is Tensor and each.is_cpu and is_element(each):
                operands = _with_copies(row, operands)
                return original(*operands[: len(args)], **dict(zip(kwargs, operands[len(args) :], strict=True)))
        return original(*args, **kwargs)

    return function
