"""Putting a wrapper in the place of one of torch's functions without anyone noticing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

from torchport.core.internals.wrapping import private
from torchport.core.ledger import Ledger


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
        return BuiltinFunctionType

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> str:
        return self.__name__


def wrap(ledger: Ledger, owner: Any, name: str, make: Callable[[Any], Callable[..., Any]]) -> None:
    """Replace the function or method `owner.name` with `make(original)`, keeping its name, docs and signature."""
    original = getattr(owner, name)
    wrapper: Any = functools.wraps(original)(make(original))
    if isinstance(original, BuiltinFunctionType | WrappedBuiltin) and not isinstance(owner, type):
        # A class each, so that a call costs no Python frame beyond the wrapper's own.
        wrapper = type("wrapped_builtin", (WrappedBuiltin,), {"__call__": staticmethod(wrapper)})()
        vars(wrapper).update(__wrapped__=original, __doc__=original.__doc__, __module__=owner.__name__)
        vars(wrapper).update(__name__=name, __qualname__=name)
    builtins = private.script_builtins()  # TorchScript knows its builtins by identity
    if id(original) in builtins:
        ledger.set_item(builtins, id(wrapper), builtins[id(original)])
    ledger.set(owner, name, wrapper)
