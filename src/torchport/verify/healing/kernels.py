"""Remembered cures as kernels of just their ops, so that every other op runs as it would without torchport."""

from __future__ import annotations

import functools
import threading
import warnings
from typing import Any

import torch

from torchport.core.internals.float64 import never_compile
from torchport.core.internals.verify import private
from torchport.core.runtime import Runtime
from torchport.core.wrapping import wrap
from torchport.verify.checking.calls import Call, find_overload, op_of
from torchport.verify.healing import cures, store
from torchport.verify.healing.store import Entry, Remedy


def install(runtime: Runtime) -> None:
    here = str(torch.__version__), store.system(), runtime.device.type
    waiting: dict[str, list[Entry]] = {}
    for entry in store.load():
        if entry.machine[:3] == here:
            waiting.setdefault(entry.remedy.op, []).append(entry)

    def add_known() -> None:
        for name in list(waiting):
            try:
                overload = find_overload(name)
            except AttributeError:  # its library has not been loaded
                continue
            CuredKernel(runtime, overload, waiting.pop(name)).register()

    def adding_afterwards(load_library: Any) -> Any:
        def load_and_add(*args: Any, **kwargs: Any) -> None:
            load_library(*args, **kwargs)
            add_known()

        return load_and_add

    add_known()
    if waiting:
        wrap(runtime.ledger, type(torch.ops), "load_library", adding_afterwards)


class CuredKernel:
    def __init__(self, runtime: Runtime, overload: Any, entries: list[Entry]) -> None:
        self._runtime, self._op, self._entries = runtime, op_of(overload), entries
        self._state = threading.local()

    def register(self) -> None:
        key = private.dispatch_key_for_device(self._runtime.device.type)
        library = torch.library.Library(self._op.namespace, "IMPL")
        self._runtime.ledger.defer(lambda: private.destroy_library(library))
        try:
            self._original = torch.library.get_kernel(self._op.overload, key)
        except RuntimeError:  # there is no kernel to cure
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            library.impl(self._op.overload, self._kernel, key, with_keyset=True, allow_override=True)

    @functools.cached_property
    def _remedies(self) -> list[Remedy]:
        """Not known before the first call, because asking for the chip starts the device."""
        machine = store.this_machine(self._runtime.device.type)
        return [entry.remedy for entry in self._entries if entry.machine == machine]

    @never_compile
    def _kernel(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(self._state, "is_inside", False):
            return self._original.call_boxed(keys, *args, **kwargs)
        # The original is reached by calling the op again: only there does torch take `2.5` for a tensor argument
        # and keep it a Python scalar, with that scalar's precision and type promotion.
        self._state.is_inside = True
        try:
            with private.without_overrides(), private.without_modes():
                call = Call.bind(self._op, args, kwargs)
                is_dense = all(each.layout == torch.strided and not each.is_nested for _, each in call.leaves())
                if (remedy := cures.remedy_for(call, self._remedies) if is_dense else None) is None:
                    return call.run()
                cures.count_use(self._runtime.events, remedy)
                with torch.no_grad(), torch.autocast(self._runtime.device.type, enabled=False):
                    return cures.METHODS[remedy.cure](call)
        finally:
            self._state.is_inside = False
