"""Remembered cures as kernels of just their ops, so that every other op runs as it would without torchport."""

from __future__ import annotations

import functools
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import wrap
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_names import (
    DisableTorchFunction,
    _DisableTorchDispatch,
    _dispatch_key_for_device,
    current,
    place,
)
from torchport.core.runtime import Runtime
from torchport.verification.checking.calls import Call, find_overload, op_of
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
        self._short_names = {_short_name(entry.remedy.op) for entry in entries}
        self._libraries: list[torch.library.Library] = []
        self._contested: weakref.WeakSet[torch.library.Library] = weakref.WeakSet()
        self._is_busy = False

    def install(self) -> None:
        ledger = self._runtime.ledger
        self._register()
        ledger.defer(self._unregister)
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
                self._is_busy = True
                try:
                    self._unregister()
                    return original(*args, **kwargs)
                finally:
                    self._register()
                    self._is_busy = False

            return wrapper

        return make

    def _unregister(self) -> None:
        while self._libraries:
            current("Library._destroy")(self._libraries.pop())

    def _register(self) -> None:
        key = _dispatch_key_for_device(self._runtime.device.type)
        for name in {entry.remedy.op for entry in self._entries}:
            try:
                overload = find_overload(name)
                original = torch.library.get_kernel(overload, key)
            except (AttributeError, RuntimeError):  # its library has not been loaded
                continue
            own = [entry for entry in self._entries if entry.remedy.op == name]
            kernel = CuredKernel(self._runtime, overload, original, own).run
            self._libraries.append(library := torch.library.Library(overload.namespace, "IMPL"))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that a kernel is overridden
                library.impl(overload, kernel, key, with_keyset=True, allow_override=True)


def _short_name(name: str) -> str:
    return name.rpartition("::")[2].partition(".")[0]


class CuredKernel:
    def __init__(self, runtime: Runtime, overload: Any, original: Any, entries: list[Entry]) -> None:
        self._runtime, self._op, self._original, self._entries = runtime, op_of(overload), original, entries
        self._state = threading.local()

    @functools.cached_property
    def _remedies(self) -> list[Cure]:
        """Not known before the first call, because asking for the chip starts the device."""
        machine = store.this_machine(self._runtime.device.type)
        return [entry.remedy for entry in self._entries if entry.machine == machine]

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
                if (remedy := cures.remedy_for(call, self._remedies) if is_dense else None) is None:
                    return call.run()
                cures.count_use(self._runtime.events, remedy)
                with torch.no_grad(), torch.autocast(self._runtime.device.type, enabled=False):
                    return cures.METHODS[remedy.cure](call)
        finally:
            self._state.is_inside = False
