"""Putting a wrapper in the place of one of torch's functions without anyone noticing."""

from __future__ import annotations

import ctypes
import functools
import inspect
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

from torchport.compat.private_attributes import script_builtins
from torchport.core.ledger import Ledger

# CPython's own descriptor that binds any callable. A `__get__` in Python would cost a frame on every call.
_as_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyInstanceMethod_New", ctypes.pythonapi))


class WrappedBuiltin:
    """A wrapper that equals its original.

    `__torch_function__` handlers are passed the original and look it up in tables keyed by `torch.f`,
    filled before or after patching. A plain function would miss in half of those, silently.
    """

    __wrapped__: Callable[..., Any]
    __name__: str

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Passing for a builtin makes dynamo, fx and `inspect` treat the wrapper as they treat its original."""
        return self.__wrapped__.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__() if isinstance(self, MethodDescriptorType) else self.__name__


def wrap(ledger: Ledger, owner: Any, name: str, make: Callable[[Any], Callable[..., Any]]) -> None:
    """Replace the function or method `owner.name` with `make(original)`, keeping its name, docs and signature.

    A public name that has gone is skipped: no program can call it. Without a private one, the feature is lost.
    """
    if not name.startswith("_") and not hasattr(owner, name):
        ledger.skip(owner, name)
        return
    original = getattr(owner, name)
    wrapper: Any = functools.wraps(original)(make(original))
    # `getfullargspec`, by which programs filter their options, does not follow `__wrapped__`.
    if type(original) is FunctionType and not hasattr(original, "__wrapped__"):
        wrapper.__signature__ = inspect.signature(original)
    is_method = isinstance(owner, type)
    if isinstance(original, MethodDescriptorType if is_method else BuiltinFunctionType):
        # A class each, so that a call costs no Python frame beyond the wrapper's own.
        wrapper = type("wrapped_builtin", (WrappedBuiltin,), {"__call__": staticmethod(wrapper)})()
        vars(wrapper).update(__wrapped__=original, __doc__=original.__doc__, __name__=name)
        if not is_method:
            vars(wrapper).update(__module__=owner.__name__, __qualname__=name)
    builtins = script_builtins()  # TorchScript knows its builtins by identity
    if id(original) in builtins:
        ledger.set_item(builtins, id(wrapper), builtins[id(original)])
    ledger.set(owner, name, _as_method(wrapper) if is_method and isinstance(wrapper, WrappedBuiltin) else wrapper)
