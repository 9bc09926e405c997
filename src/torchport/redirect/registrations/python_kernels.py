"""Following `torch.library`, through which every Python kernel is registered and removed."""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_modules import LIBRARY_HELPERS, NATIVE_OVERRIDES
from torchport.compat.private_names import DispatchKey, DispatchKeySet, place
from torchport.compat.schemas import Op, find_op
from torchport.redirect.context import Redirect
from torchport.redirect.registrations import native_kernels
from torchport.redirect.registrations.borrowing import Borrowing, Registration

_PASS_ON = (*LIBRARY_HELPERS, "torchport.")  # other features wrap `Library.impl` too


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda or redirect.written_for != "cuda":
        return
    libraries = _Libraries(redirect)
    wrap(redirect.ledger, torch.library.Library, "impl", libraries.registering)
    wrap(redirect.ledger, *place("Library._destroy"), libraries.destroying)
    wrap(redirect.ledger, torch.library, "get_kernel", libraries.getting_kernel)
    with redirect.runtime.feature("the autocast and autograd kernels of C++ libraries"):
        native_kernels.install(redirect, libraries.borrowing)


class _Libraries:
    def __init__(self, redirect: Redirect) -> None:
        self._runtime, self.borrowing = redirect.runtime, Borrowing(redirect)
        self._ops: dict[int, set[str]] = {}  # by the id of the library that has kernels for them

    def registering(self, register: Function) -> Function:
        borrowing, real_keys = self.borrowing, self.borrowing.real_keys
        followed = {*real_keys, *real_keys.values()}

        def impl(library: Any, op_name: str | Op, fn: Function, dispatch_key: str = "", **options: Any) -> None:
            name = op_name.name() if hasattr(op_name, "name") else str(op_name)
            name, key = name if "::" in name else f"{library.ns}::{name}", dispatch_key or library.dispatch_key
            is_followed = key in followed and not self._is_torchs_override(name, sys._getframe(1))
            borrowing.give_back(name)
            try:
                register(library, op_name, fn, dispatch_key, **options)
                if is_followed:
                    kernel = self._taking_keys(name, key, fn, options.get("with_keyset", False))
                    self._record(library, name, Registration(key, kernel, id(library)))
            finally:
                borrowing.borrow(name)

        return impl

    def _is_torchs_override(self, name: str, frame: FrameType) -> bool:
        """torch's own replacements for its CUDA kernels compute the same, by means that need CUDA."""
        while (module := str(frame.f_globals.get("__name__"))).startswith(_PASS_ON) and frame.f_back is not None:
            frame = frame.f_back
        if name.startswith("aten::"):
            return self._runtime.sees_real_device(frame)
        return module.startswith(NATIVE_OVERRIDES)

    def _taking_keys(self, name: str, key: str, kernel: Function, with_keyset: bool) -> Function:
        if kernel is torch.library.fallthrough_kernel:
            passed = DispatchKeySet(getattr(DispatchKey, self.borrowing.real_keys.get(key, key)))
            return lambda keys, /, *args, **kwargs: find_op(name).redispatch(keys - passed, *args, **kwargs)
        return kernel if with_keyset else lambda _keys, /, *args, **kwargs: kernel(*args, **kwargs)

    def _record(self, library: Any, name: str, registration: Registration) -> None:
        if id(library) not in self._ops:
            weakref.finalize(library, self._forget, id(library)).atexit = False
        self._ops.setdefault(id(library), set()).add(name)
        self.borrowing.registrations.setdefault(name, []).append(registration)

    def _forget(self, owner: int) -> None:
        registrations = self.borrowing.registrations
        for name in self._ops.pop(owner, ()):
            registrations[name] = [each for each in registrations.get(name, ()) if each.owner != owner]
            self.borrowing.borrow(name)

    def destroying(self, destroy: Function) -> Function:
        def destroy_and_forget(library: Any) -> None:
            destroy(library)
            self._forget(id(library))

        return destroy_and_forget

    def getting_kernel(self, get_kernel: Function) -> Function:
        """A replacement for a CUDA kernel takes the present one first, to pass calls on to."""

        def get_real_kernel(op: Any, dispatch_key: Any) -> Any:
            real_key = self.borrowing.real_keys.get(getattr(dispatch_key, "name", dispatch_key))
            is_translated = real_key is not None and not self._runtime.sees_real_device(sys._getframe(1))
            return get_kernel(op, real_key if is_translated else dispatch_key)

        return get_real_kernel
