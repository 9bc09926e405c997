"""Giving an existing generator a class of ours. torch has no way to make a second Python object for one."""

from __future__ import annotations

import ctypes
from typing import Any

from torchport.compat.mps_bindings import address


class Alias:
    """For a subclass of `torch.Generator`. After `become`, the object and another are one generator, also to ops."""

    _own: int | None = None

    def _pointer(self) -> ctypes.c_void_p:
        return ctypes.c_void_p.from_address(id(self) + object.__basicsize__)

    def become(self, other: Any) -> None:
        if self._pointer().value != address(self):
            raise RuntimeError("this torch lays out its generators in an unknown way")
        self._own, self._other = address(self), other  # the other object keeps the C++ generator alive
        self._pointer().value = address(other)

    def __del__(self) -> None:
        if self._own is not None:
            self._pointer().value = self._own
