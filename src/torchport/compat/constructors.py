"""Wrapping the constructor of a class written in C, which can be neither patched nor subclassed."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

from torchport.core.ledger import Ledger

Constructor = Callable[[type, tuple[Any, ...], dict[str, Any]], Any]

_TP_NEW_SLOT = 65  # Py_tp_new, of CPython's stable ABI
_TP_NEW_OFFSET = object.__basicsize__ + 37 * ctypes.sizeof(ctypes.c_void_p)  # in PyTypeObject
_TP_VECTORCALL_OFFSET = object.__basicsize__ + 48 * ctypes.sizeof(ctypes.c_void_p)
_NewFunction = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object, ctypes.py_object)
_get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
_clear_caches = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))


class _HasPythonConstructor:
    """Its slot holds the C function that calls a class's `__new__` attribute."""

    def __new__(cls) -> _HasPythonConstructor:
        return super().__new__(cls)


def wrap_constructor(ledger: Ledger, cls: type, make: Callable[[Constructor], Callable[..., Any]]) -> None:
    """Make `make(original)` the `__new__` of `cls`. The class stays the same object, so no `isinstance` changes."""
    _replace_new(ledger, cls, lambda original: staticmethod(make(original)))


def wrap_direct_calls(ledger: Ledger, cls: type, construct: Callable[..., Any]) -> None:
    """Make `construct` the `__new__` of a builtin exception, and of none of its subclasses.

    Undo this as soon as `with_native_constructor` finds a class.
    """

    class ForThisClassOnly:
        def __get__(self, instance: object, owner: Any) -> Any:
            if owner is cls:
                return construct
            while owner is cls or not isinstance(vars(owner).get("__new__"), BuiltinFunctionType):
                owner = owner.__base__  # the base that decides the layout, as Python chooses it
            return owner.__new__

    ledger.defer(lambda: _inherit_new(cls))
    _replace_new(ledger, cls, lambda original: ForThisClassOnly())
    shortcut = ctypes.c_void_p.from_address(id(cls) + _TP_VECTORCALL_OFFSET)
    if before := shortcut.value:  # from Python 3.14 on, a call of the class would bypass `__new__`
        shortcut.value = None
        ledger.defer(lambda: setattr(shortcut, "value", before))


def with_native_constructor(cls: type) -> type | None:
    """A subclass of a builtin exception whose constructor is an extension's, if there is one.

    Such a constructor may call its base's C function, as PyO3's and Cython's do. After `wrap_direct_calls` that
    function calls the subclass's `__new__` in turn, without end.
    """
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        is_native = isinstance(vars(subclass).get("__new__"), BuiltinFunctionType)
        if is_native and _get_slot(subclass, _TP_NEW_SLOT) != _get_slot(Exception, _TP_NEW_SLOT):
            return subclass
        if found := with_native_constructor(subclass):
            return found
    return None


def _inherit_new(cls: type) -> None:
    """Give the subclasses that were defined meanwhile the C function that they would have inherited."""
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        slot = ctypes.c_void_p.from_address(id(subclass) + _TP_NEW_OFFSET)
        if isinstance(subclass.__new__, BuiltinFunctionType) and "__new__" not in vars(subclass):
            slot.value = _get_slot(subclass.__base__, _TP_NEW_SLOT)
        _inherit_new(subclass)


def _replace_new(ledger: Ledger, cls: type, make: Callable[[Constructor], Any]) -> None:
    slot, original = ctypes.c_void_p.from_address(id(cls) + _TP_NEW_OFFSET), _get_slot(cls, _TP_NEW_SLOT)
    if slot.value != original:
        raise RuntimeError("this Python lays out its classes in an unknown way")
    attributes = gc.get_referents(vars(cls))[0]  # the dict behind the read-only view

    def switch(function: int, attribute: Any) -> None:
        attributes["__new__"], slot.value = attribute, function
        _clear_caches(cls)

    before = attributes["__new__"]
    switch(_get_slot(_HasPythonConstructor, _TP_NEW_SLOT), make(_NewFunction(original)))
    ledger.defer(lambda: switch(original, before))
