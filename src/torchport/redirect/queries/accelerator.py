"""`torch.accelerator`: for the program it is the device that the program was written for."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import torch

from torchport.compat.newer_names import is_expected
from torchport.compat.patching import Function, per_caller, wrap
from torchport.gpus.visible import gpu_count
from torchport.redirect.context import Redirect

# torch.accelerator's name -> torch.cuda's, which is real or stood in for on every target.
_AS_IN_CUDA = {
    "current_device_index": "current_device",
    "current_device_idx": "current_device",
    "set_device_index": "set_device",
    "set_device_idx": "set_device",
    "get_memory_info": "mem_get_info",
    **{name: name for name in ("synchronize", "current_stream", "set_stream", "empty_cache", "memory_stats")},
    **{name: name for name in ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")},
    **{name: name for name in ("reset_peak_memory_stats", "reset_accumulated_memory_stats")},
}


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates:
        return
    names, accelerator = redirect.names, torch.accelerator

    def count() -> int:
        return gpu_count(redirect.written_for)

    def current_accelerator(check_available: bool = False) -> torch.device | None:
        return torch.device(redirect.written_for) if count() or not check_available else None

    def in_cuda(name: str) -> Function:
        def call(*args: Any) -> Any:
            is_device = args and isinstance(args[0], str | torch.device) and names[args[0]] is not None
            return getattr(torch.cuda, name)(*([names.index_of(args[0], redirect.written_for)] if is_device else args))

        return call

    runtime = redirect.runtime
    per_caller(
        runtime,
        [accelerator],
        is_available=lambda: count() > 0,
        device_count=count,
        current_accelerator=current_accelerator,
    )
    per_caller(runtime, [accelerator, accelerator.memory], **{name: in_cuda(_AS_IN_CUDA[name]) for name in _AS_IN_CUDA})
    get_device_module = torch.get_device_module
    per_caller(
        runtime, [torch], get_device_module=lambda device=None: get_device_module(device or redirect.written_for)
    )
    _cover_index_block(redirect)
    if is_expected("torch.accelerator", "random", torch.__version__):
        for name in ("get_rng_state", "get_rng_state_all", "initial_seed"):
            per_caller(runtime, [accelerator.random], **{name: in_cuda(name)})  # type: ignore[attr-defined]


def _cover_index_block(redirect: Redirect) -> None:
    sees_real_device, initialize = redirect.runtime.sees_real_device, torch.accelerator.device_index.__init__

    def start(self: Any, device: int | None, /) -> None:
        self.torchport_block = contextlib.nullcontext()
        if device is not None and not sees_real_device(sys._getframe(1)):
            redirect.names.index_of(device, redirect.written_for)
            if redirect.several is not None:
                self.torchport_block = torch.cuda.device(device)
            device = None  # every index that the program may name is the one real device
        initialize(self, device)

    def choosing_the_gpu(method: Function) -> Function:
        def call(self: Any, *args: Any) -> Any:
            getattr(self.torchport_block, method.__name__)(*args)
            return method(self, *args)

        return call

    redirect.ledger.set(torch.accelerator.device_index, "__init__", start)
    for name in ("__enter__", "__exit__") if redirect.several is not None else ():
        wrap(redirect.ledger, torch.accelerator.device_index, name, choosing_the_gpu)
