"""Waiting for the program to use the device. Nothing may touch it earlier: Metal does not survive a fork."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.kernels import Kernels, dispatch_key
from torchport.core.runtime import Runtime

_ALLOCATIONS = ("aten::empty.memory_format", "aten::empty_strided")


def on_first_use(runtime: Runtime, action: Callable[[], None]) -> None:
    """Call `action` just before the first tensor is made on the device. After that, nothing of this is left."""
    tripwires, key, waiting = Kernels(runtime.ledger), dispatch_key(runtime.device), [action]
    lock = threading.Lock()

    def tripwire(present: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            with lock:
                if waiting:
                    tripwires.close()
                    waiting.pop()()
            return present(*args, **kwargs)

        return kernel

    for name in _ALLOCATIONS:
        tripwires.put_in_front(name, key, tripwire)
    # A tripwire is removed while it runs. These handles keep the dispatcher from freeing it then.
    handles = [torch.library.get_kernel(name, key) for name in _ALLOCATIONS]
    runtime.ledger.defer(handles.clear)
