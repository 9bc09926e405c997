"""Waiting for the program to use the device. Nothing may touch it earlier: Metal does not survive a fork."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.kernels import Kernels, dispatch_key
from torchport.core.runtime import Runtime

_ALLOCATIONS = ("aten::empty.memory_format", "aten::empty_strided")
# One set of tripwires serves every action: a second set would call the first after its removal.
_WAITING: weakref.WeakKeyDictionary[Runtime, list[Callable[[], None]]] = weakref.WeakKeyDictionary()


def on_first_use(runtime: Runtime, action: Callable[[], None]) -> None:
    """Call `action` just before the first tensor is made on the device. After that, nothing of this is left."""
    waiting = _WAITING.setdefault(runtime, [])
    if not waiting:
        _set_tripwires(runtime, waiting)
    waiting.append(action)
    runtime.ledger.defer(lambda: waiting.remove(action) if action in waiting else None)


def _set_tripwires(runtime: Runtime, waiting: list[Callable[[], None]]) -> None:
    tripwires, key, lock = Kernels(runtime.ledger), dispatch_key(runtime.device), threading.Lock()

    def tripwire(present: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            with lock:
                tripwires.close()
                while waiting:
                    waiting.pop(0)()
            return present(*args, **kwargs)

        return kernel

    for name in _ALLOCATIONS:
        tripwires.put_in_front(name, key, tripwire)
    # A tripwire is removed while it runs. These handles keep the dispatcher from freeing it then.
    handles = [torch.library.get_kernel(name, key) for name in _ALLOCATIONS]
    runtime.ledger.defer(handles.clear)
