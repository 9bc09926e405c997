"""Doubles that nobody names: type promotion makes them from a host scalar, or from a float64 default dtype.

Catching these puts a Python frame around arithmetic, so it starts only once the program has shown such a cause.
"""

from __future__ import annotations

import functools
from numbers import Number
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

import torch

from torchport.backends.mps.errors import is_error, retry_on
from torchport.compat.patching import Function, wrap
from torchport.core.ledger import Ledger

_PLAIN = (torch.Tensor, torch.nn.Parameter)  # not a double on the device, nor a tracer's tensor
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_OPERATORS = (*(prefix + name for name in _ARITHMETIC for prefix in ("", "r", "i")), *_COMPARISONS)
_ALIASES = ("subtract", "multiply", "divide", "true_divide")
_COMBINING = ("add", "sub", "mul", "div", "pow", "maximum", "minimum", "where", *_ALIASES, *_COMPARISONS)
# These promote too, but ATen does not tag them as pointwise.
_UNTAGGED = frozenset(
    ("arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh")
    + ("divide", "floor_divide", "logsumexp", "multiply", "subtract", "true_divide")
)


def watch_operators(ledger: Ledger, retry: Function) -> None:
    for name in _OPERATORS:
        wrap(ledger, torch.Tensor, f"__{name}__", functools.partial(_retrying_operator, retry))
    for owner in (torch, torch.Tensor):
        for name in _COMBINING:
            if hasattr(owner, name):
                wrap(ledger, owner, name, functools.partial(_retrying_function, retry))


def watch_functions(ledger: Ledger, retry: Function) -> None:
    """Watch every function that can turn integers into the default dtype."""
    for owner in (torch, torch.Tensor, torch.special, torch.fft):
        for name in dir(owner):
            if name.startswith("_") or name.endswith("_"):
                continue
            is_native = isinstance(getattr(owner, name, None), BuiltinFunctionType | MethodDescriptorType)
            if is_native and (owner in (torch.special, torch.fft) or _promotes(name)):
                wrap(ledger, owner, name, retry_on("float64", retry))


def _promotes(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if packet is not None and hasattr(packet, "overloads") else ()
    return name in _UNTAGGED or any(torch.Tag.pointwise in getattr(packet, each).tags for each in overloads)


def _is_learned_scalar(value: Any) -> bool:
    return type(value) in _PLAIN and value.dtype is torch.float64 and value.requires_grad and not value.dim()


def _with_single_scalars(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """Beside floats on the device, a host scalar is read as float32. But autograd would widen its gradient there."""
    if not any(type(each) in _PLAIN and each.is_mps and each.dim() and each.is_floating_point() for each in operands):
        return operands
    return tuple(each.float() if _is_learned_scalar(each) else each for each in operands)


def _retrying_function(retry: Function, original: Function) -> Function:
    retrying = retry_on("float64", retry)(original)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return retrying(*(_with_single_scalars(args) if any(map(_is_learned_scalar, args)) else args), **kwargs)

    return wrapper


def _retrying_operator(retry: Function, original: Function) -> Function:
    def wrapper(self: torch.Tensor, other: Any) -> Any:
        if _is_learned_scalar(other) or _is_learned_scalar(self):
            self, other = _with_single_scalars((self, other))
        try:
            result = original(self, other)
        except RuntimeError as error:
            if not is_error(error, "float64"):
                raise
        else:
            # An operator swallows the device's TypeError, and returns NotImplemented in its place.
            if result is not NotImplemented or not isinstance(other, torch.Tensor | Number):
                return result
        return retry(original, (self, other), {})

    return wrapper
