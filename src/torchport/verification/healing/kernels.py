"""Remembered cures as kernels of just their ops, so that every other op runs as it would without torchport."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchport.compat import schemas
from torchport.compat.kernel_order import STEPPING_ASIDE
from torchport.compat.kernels import Kernels, dispatch_key
from torchport.compat.patching import wrap
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_names import (
    DisableTorchFunction,
    _DisableTorchDispatch,
    place,
)
from torchport.core.runtime import Runtime
from torchport.verification.checking.calls import Call, op_of
from torchport.verification.healing import cures, store
from torchport.verification.healing.store import Cure, Entry


def install(runtime: Runtime) -> None:
    here = str(torch.__version__), store.system(), runtime.device.type
    if entries := [entry for entry in store.load() if entry.machine[:3] == here]:
        Registrations(runtime, entries).install()


class Registrations:
    """Keeps each cure on top of its op's kernel, also when the op or the kernel arrives later."""

    def __init__(self, runtime: Runtime, entries: list[Entry]) -> None:
        self._runtime, self._entries = runtime, entries
        self._short_names = {_short_name(entry.cure.op) for entry in entries}
        self._kernels = Kernels(runtime.ledger)
        self._contested: weakref.WeakSet[torch.library.Library] = weakref.WeakSet()
        self._is_busy = False
        self._handles: list[object] = []  # they keep the dispatcher from freeing a cure that steps aside as it runs

    def install(self) -> None:
        ledger = self._runtime.ledger
        self._register()
        ledger.insert(STEPPING_ASIDE, 0, self._aside)
        wrap(ledger, type(torch.ops), "load_library", self._stepping_aside(lambda *_, **__: True))
        wrap(ledger, torch.library.Library, "impl", self._stepping_aside(self._is_contested))
        wrap(ledger, *place("Library._destroy"), self._stepping_aside(self._contested.__contains__))

    def _is_contested(self, library: torch.library.Library, op_name: Any, *_: Any, **__: Any) -> bool:
        if _short_name(getattr(op_name, "__name__", str(op_name))) not in self._short_names:
            return False
        self._contested.add(library)
        return True

    def _stepping_aside(self, is_needed: Callable[..., bool]) -> Callable[[Any], Any]:
        def make(original: Any) -> Any:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                if self._is_busy or not is_needed(*args, **kwargs):
                    return original(*args, **kwargs)
                with self._aside():
                    return original(*args, **kwargs)

            return wrapper

        return make

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        if self._is_busy:
            yield
            return
        self._is_busy = True
        try:
            self._kernels.close()
            yield
        finally:
            self._register()
            self._is_busy = False

    def _register(self) -> None:
        key = dispatch_key(self._runtime.device)
        for name in {entry.cure.op for entry in self._entries}:
            try:
                overload = schemas.find_op(name)
                original = torch.library.get_kernel(overload, key)
            except (AttributeError, RuntimeError):  # its library has not been loaded
                continue
            own = [entry for entry in self._entries if entry.cure.op == name]
            self._kernels.replace(name, key, CuredKernel(self._runtime, overload, original, own).run, with_keyset=True)
            self._handles.append(torch.library.get_kernel(overload, key))


def _short_name(name: str) -> str:
    return name.rpartition("::")[2].partition(".")[0]


class CuredKernel:
    def __init__(self, runtime: Runtime, overload: schemas.Op, original: Any, entries: list[Entry]) -> None:
        self._runtime, self._op, self._original, self._entries = runtime, op_of(overload), original, entries
        self._state = threading.local()

    @functools.cached_property
    def _cures(self) -> list[Cure]:
        """Not known before the first call, because asking for the chip starts the device."""
        machine = store.this_machine(self._runtime.device.type)
        return [entry.cure for entry in self._entries if entry.machine == machine]

    @never_compile
    def run(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(self._state, "is_inside", False):
            return self._original.call_boxed(keys, *args, **kwargs)
        # The original is reached by calling the op again: only there does torch take `2.5` for a tensor argument
        # and keep it a Python scalar, with that scalar's precision and type promotion.
        self._state.is_inside = True
        try:
            with DisableTorchFunction(), _DisableTorchDispatch():
                call = Call.bind(self._op, args, kwargs)
                is_dense = all(each.layout == torch.strided and not each.is_nested for _, each in call.leaves())
                if (cure := cures.cure_for(call, self._cures) if is_dense else None) is None:
                    return call.run()
                cures.count_use(self._runtime.events, cure)
                with torch.no_grad(), torch.autocast(self._runtime.device.type, enabled=False):
                    return cures.METHODS[cure.method](call)
        finally:
            self._state.is_inside = False
