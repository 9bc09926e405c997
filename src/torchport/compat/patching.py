"""Patching a function or a class so that it introspects, pickles and compiles as before. All of it is on the ledger."""

from __future__ import annotations

import ctypes
import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

import torch

from torchport.compat.newer_names import is_expected
from torchport.compat.private_attributes import script_builtins
from torchport.core.ledger import Ledger
from torchport.core.runtime import Runtime

Function = Callable[..., Any]

# For torch.compile, which knows torch's functions by name. Both are keyed by id, and emptied by the ledger.
REPLACEMENTS: dict[int, object] = {}  # what `replace` installed, and the classes whose `__init__` it replaced
ANSWERS: dict[int, tuple[Function, Function]] = {}  # what `per_caller` installed: (for the program, the original)

# CPython's own descriptor that binds any callable. A `__get__` in Python would cost a frame on every call.
_as_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyInstanceMethod_New", ctypes.pythonapi))


class WrappedBuiltin:
    """A wrapper that equals its original.

    `__torch_function__` handlers are passed the original and look it up in tables keyed by `torch.f`,
    filled before or after patching. A plain function would miss in half of those, silently.
    """

    __wrapped__: Function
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


def wrap(ledger: Ledger, owner: Any, name: str, make: Callable[[Any], Function]) -> None:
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


def replace(ledger: Ledger, owners: Iterable[Any], /, **replacements: object) -> None:
    """Replace each name, for every caller, in those of `owners` that have it in this release."""
    owners = list(owners)
    for name, replacement in replacements.items():
        if having := _owners_of(ledger, name, owners):
            if callable(replacement) and not isinstance(replacement, type):
                replacement = _named_like(getattr(having[0], name), replacement)
            for owner in having:
                ledger.set(owner, name, replacement)
            called = having[0] if name == "__init__" else replacement
            ledger.set_item(REPLACEMENTS, id(called), called)


def per_caller(runtime: Runtime, owners: Iterable[Any], /, **answers: Function) -> None:
    """Have each named function call its answer instead, except for the callers that see the real device."""
    ledger, owners = runtime.ledger, list(owners)
    for name, answer in answers.items():
        if having := _owners_of(ledger, name, owners):
            original = getattr(having[0], name)
            wrap(ledger, having[0], name, functools.partial(_choosing_by_caller, runtime, answer))
            ledger.set_item(ANSWERS, id(getattr(having[0], name)), (answer, original))
            for owner in having[1:]:
                ledger.set(owner, name, getattr(having[0], name))


def _choosing_by_caller(runtime: Runtime, answer: Function, original: Function) -> Function:
    sees_real_device, undone = runtime.sees_real_device, []
    runtime.ledger.defer(lambda: undone.append(True))  # a function that was imported by name outlives `disable`

    def choose(*args: Any, **kwargs: Any) -> Any:
        return (original if undone or sees_real_device(sys._getframe(1)) else answer)(*args, **kwargs)

    for cache_method in ("cache_clear", "cache_info"):
        if hasattr(original, cache_method):
            setattr(choose, cache_method, getattr(original, cache_method))
    return choose


def _owners_of(ledger: Ledger, name: str, owners: list[Any]) -> list[Any]:
    having = [owner for owner in owners if hasattr(owner, name)]
    if not having and is_expected(owners[0].__name__, name, torch.__version__):
        ledger.skip(owners[0], name)
    return having


def _named_like(original: Function, replacement: Function) -> Function:
    """A plain function with the original's name and signature, so that it pickles and introspects as that."""

    @functools.wraps(original, updated=())
    def standing_in(*args: Any, **kwargs: Any) -> Any:
        return replacement(*args, **kwargs)

    return standing_in
