"""`torch.mps` on a machine whose real device is another. Its random stream and events are in their own files."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from torchport.core.errors import not_portable
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if redirect.real == "mps":
        return
    hardware = redirect.hardware

    def refuse_metal(*args: Any) -> None:
        raise not_portable(f"a Metal shader cannot run on {redirect.real}", "Give the program a path in plain PyTorch.")

    def skip_signposts(*args: Any, **kwargs: Any) -> contextlib.AbstractContextManager[None]:
        redirect.note("torch.mps.profiler", "no Instruments trace", "differs")
        return contextlib.nullcontext()

    redirect.provide(
        [torch.mps],
        synchronize=hardware.synchronize,
        empty_cache=hardware.empty_cache,
        set_per_process_memory_fraction=lambda fraction: hardware.limit_memory(min(fraction, 1.0) or 1.0),
        current_allocated_memory=hardware.allocated,
        driver_allocated_memory=hardware.reserved,
        recommended_max_memory=hardware.total,
        compile_shader=refuse_metal,
        load_metallib=refuse_metal,
    )
    redirect.provide([torch.mps.profiler], start=skip_signposts, stop=lambda: None, profile=skip_signposts)
    if redirect.written_for == "mps":
        backend = [torch.backends.mps]
        redirect.answer_per_caller(backend, "is_macos_or_newer", lambda major, minor: True)
        redirect.answer_per_caller(backend, "is_macos13_or_newer", lambda minor=0: True)
        redirect.answer_per_caller(backend, "is_mpp_available", lambda: False)
        redirect.answer_per_caller(backend, "get_name", hardware.name)
        redirect.answer_per_caller(backend, "get_core_count", hardware.cores)
