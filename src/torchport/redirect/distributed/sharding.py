"""FSDP, DTensor and their kin. They are written for CUDA as the program is, so they are shown CUDA as it is."""

from __future__ import annotations

import functools
import importlib
import os
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from torchport.compat.patching import Function, per_caller, replace, wrap
from torchport.compat.private_modules import PAGE_LOCKING, SHARDING, SHARDING_ON_THE_REAL_DEVICE
from torchport.compat.private_names import _C
from torchport.gpus.visible import gpu_count
from torchport.redirect.context import Redirect

# Sharding looks these up in the device's module, and torch.mps lacks them.
_STREAM_FUNCTIONS = ("current_device", "set_device", "is_initialized", "Stream", "Event", "stream", "current_stream")


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda or not dist.is_available():
        return
    runtime = redirect.runtime
    shows_cuda = redirect.written_for == "cuda" and not redirect.backend.has_collectives
    if shows_cuda:
        for module in SHARDING:
            runtime.truthful.exclude(module)
        for module in SHARDING_ON_THE_REAL_DEVICE:
            runtime.truthful.add(module)
        per_caller(runtime, [_C], _get_accelerator=lambda *check: torch.device("cuda"))
        runtime.on_import(PAGE_LOCKING, functools.partial(_without_locking_pages, redirect))

    def cover_dtensor(module: object) -> None:
        if not redirect.backend.has_collectives:
            with runtime.feature("DTensor with the real device's ops"):
                importlib.import_module(f"{__package__}.dtensor_ops").install(redirect)
        if shows_cuda:
            with runtime.feature("DTensor's random numbers", required=True):
                importlib.import_module(f"{__package__}.dtensor_random").install(redirect)

    # Many libraries import DTensor in case it is used. Without a mesh it is not.
    await_dtensor = functools.cache(lambda: runtime.on_import("torch.distributed.tensor", cover_dtensor))

    def starting(initialize: Function) -> Function:
        def start(self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
            await_dtensor()
            initialize(self, _seen_by_sharding(redirect, shows_cuda, device_type), *args, **kwargs)
            if shows_cuda and device_type == "cuda":
                _choose_gpu(redirect)

        return start

    wrap(redirect.ledger, dist.device_mesh.DeviceMesh, "__init__", starting)


def _choose_gpu(redirect: Redirect) -> None:
    """If CUDA has not started yet, a mesh gives each rank its own GPU. Under torchrun, a rank starts on that one."""
    if "LOCAL_RANK" not in os.environ and not redirect.placements.count and dist.is_initialized():
        torch.cuda.set_device(torch.cuda.current_device() or dist.get_rank() % gpu_count())


def _without_locking_pages(redirect: Redirect, module: ModuleType) -> None:
    """A checkpoint's staging buffers are registered with the CUDA runtime, which only makes copies faster."""
    row = redirect.events.substitution("pinned memory", "ordinary host memory", "same", "pinned-memory")
    replace(redirect.ledger, [module], pin_memory=lambda address, size: row.hit(), unpin_memory=lambda address: None)


def _seen_by_sharding(redirect: Redirect, shows_cuda: bool, device_type: str) -> str:
    if shows_cuda:
        return "cuda" if device_type == "mps" else device_type
    if device_type not in redirect.names.emulated:
        return device_type
    for name in () if redirect.backend.has_streams else _STREAM_FUNCTIONS:
        redirect.ledger.set(redirect.backend.module, name, getattr(torch.cuda, name))
    return redirect.real
