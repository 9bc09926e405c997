"""Wrapping the constructor of a class written in C, which can be neither patched nor subclassed."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable
from typing import Any

from torchport.core.ledger import Ledger

Constructor = Callable[[type, tuple[Any, ...], dict[str, Any]], Any]

_TP_NEW_SLOT = 65  # Py_tp_new, of CPython's stable ABI
_TP_NEW_OFFSET = object.__basicsize__ + 37 * ctypes.sizeof(ctypes.c_void_p)  # in PyTypeObject
_NewFunction = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object, ctypes.py_object)
_get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
_clear_caches = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))


class _HasPythonConstructor:
    """Its slot holds the C function that calls a class's `__new__` attribute."""

    def __new__(cls) -> _HasPythonConstructor:
        return super().__new__(cls)


def wrap_constructor(ledger: Ledger, cls: type, make: Callable[[Constructor], Callable[..., Any]]) -> None:
    """Make `make(original)` the `__new__` of `cls`. The class stays the same object, so no `isinstance` changes."""
    slot, original = ctypes.c_void_p.from_address(id(cls) + _TP_NEW_OFFSET), _get_slot(cls, _TP_NEW_SLOT)
    if slot.value != original:
        raise RuntimeError("this Python lays out its classes in an unknown way")
    attributes = gc.get_referents(vars(cls))[0]  # the dict behind the read-only view

    def switch(function: int, attribute: Any) -> None:
        attributes["__new__"], slot.value = attribute, function
        _clear_caches(cls)

    before = attributes["__new__"]
    switch(_get_slot(_HasPythonConstructor, _TP_NEW_SLOT), staticmethod(make(_NewFunction(original))))
    ledger.defer(lambda: switch(original, before))
