"""Making a double an instance of the program's own tensor class. `as_subclass` is a method of the double itself.

This is installed before the first double, because Python looks a function up before it evaluates the arguments.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from torchport.compat.patching import Function
from torchport.core.runtime import Runtime

_MAKE_SUBCLASS = "_make_subclass"  # private by name, but it is how subclasses are documented to be made


def install(runtime: Runtime) -> None:
    for name, make in (("__new__", _constructing), (_MAKE_SUBCLASS, _detaching)):
        original = getattr(torch.Tensor, name)
        runtime.ledger.set(torch.Tensor, name, staticmethod(functools.wraps(original)(make(original))))


def _is_backed(data: object) -> bool:
    return hasattr(type(data), "torchport_detached_as")


def _constructing(original: Function) -> Function:
    def __new__(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and _is_backed(args[0]):
            return args[0].as_subclass(cls)
        return original(cls, *args, **kwargs)

    return __new__


def _detaching(original: Function) -> Function:
    def make_subclass(cls: type, data: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_backed(data):
            return original(cls, data, *args, **kwargs)
        return data.torchport_detached_as(cls, args[0] if args else kwargs.get("require_grad", False))

    return make_subclass
