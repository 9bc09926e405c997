"""Noticing the first host tensor without dimensions that lies at an offset in its storage, such as `table[2]`."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchport.compat.compiler_hints import rather_not_compile
from torchport.compat.kernels import Kernels
from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import DisableTorchFunction
from torchport.core.ledger import Ledger

# Indexing, iteration and `unbind` call `select`. Unpickling and `deepcopy` call `set_`.
_MAKERS = """
    select.int squeeze squeeze.dim squeeze.dims view _reshape_alias as_strided_ set_.source_Storage_storage_offset
"""
_FROZEN_BY_PYTHON = 1000  # Python 3.12 counts some hundred objects of its own as frozen


def is_element(value: Any) -> bool:
    """The exact type leaves out the fake tensors of tracers."""
    return type(value) is Tensor and value.is_cpu and not value.dim() and value.storage_offset() > 0


def on_first_element(ledger: Ledger, action: Callable[[], None]) -> None:
    """Call `action` once, before the program gets such a tensor, or now if it may have one."""
    if _may_have_one():
        action()
        return
    tripwires, lock, waiting = Kernels(ledger), threading.Lock(), [action]

    def tripwire(present: Function) -> Function:
        @rather_not_compile
        def watched(*args: Any, **kwargs: Any) -> Any:
            result = present(*args, **kwargs)
            with DisableTorchFunction():
                if is_element(result):
                    with lock:
                        while waiting:
                            waiting.pop()()
                        tripwires.close()
            return result

        return watched

    names = [f"aten::{op}" for op in _MAKERS.split()]
    for name in names:
        tripwires.put_in_front(name, "CPU", tripwire)
    for owner in (Tensor, torch):  # its kernel serves every other view too, so only the program's calls are watched
        wrap(ledger, owner, "as_strided", tripwire)
    # A tripwire is removed while it runs. These handles keep the dispatcher from freeing it then.
    handles = [torch.library.get_kernel(name, "CPU") for name in names]
    ledger.defer(handles.clear)
    ledger.defer(waiting.clear)


def _may_have_one() -> bool:
    if gc.get_freeze_count() > _FROZEN_BY_PYTHON:  # frozen objects are not listed
        return True
    with DisableTorchFunction():
        return any(
            is_element(each) for each in gc.get_objects() if type(each) is Tensor and each.layout == torch.strided
        )
