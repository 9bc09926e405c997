"""`torch.mps` on a machine whose real device is another. Its random stream and events are in their own files."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from torchport.compat.patching import per_caller, replace
from torchport.core.errors import not_portable
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.emulates_mps:
        return
    backend = redirect.backend

    def refuse_metal(*args: Any) -> None:
        raise not_portable(f"a Metal shader cannot run on {redirect.real}", "Give the program a path in plain PyTorch.")

    def skip_signposts(*args: Any, **kwargs: Any) -> contextlib.AbstractContextManager[None]:
        redirect.events.substitution("torch.mps.profiler", "no Instruments trace", "differs", "profiling").hit()
        return contextlib.nullcontext()

    replace(
        redirect.ledger,
        [torch.mps],
        synchronize=backend.synchronize,
        empty_cache=backend.empty_cache,
        set_per_process_memory_fraction=lambda fraction: backend.limit_memory(min(fraction, 1.0) or 1.0),
        current_allocated_memory=backend.allocated,
        driver_allocated_memory=backend.reserved,
        recommended_max_memory=backend.total,
        compile_shader=refuse_metal,
        load_metallib=refuse_metal,
    )
    replace(redirect.ledger, [torch.mps.profiler], start=skip_signposts, stop=lambda: None, profile=skip_signposts)
    if redirect.written_for == "mps":
        per_caller(
            redirect.runtime,
            [torch.backends.mps],
            is_macos_or_newer=lambda major, minor: True,
            is_macos13_or_newer=lambda minor=0: True,
            is_mpp_available=lambda: False,
            get_name=backend.name,
            get_core_count=backend.cores,
        )
