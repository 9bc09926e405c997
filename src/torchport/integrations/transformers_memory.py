"""transformers 5.x spares a Mac's memory in two places, but only if it sees mps. These patches keep that."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime

_SHARE_OF_UNIFIED_MEMORY = 0.6  # its own choice for mps and the CPU; for CUDA it takes 0.9


def read_checkpoints_unmapped(runtime: Runtime, transformers: ModuleType) -> None:
    """A model that is uploaded from mapped files is held twice.

    See https://github.com/huggingface/transformers/pull/46523
    """
    if runtime.device.type == "mps":
        for name in ("modeling_utils", "modeling_layers"):
            runtime.on_import(f"{transformers.__name__}.{name}", functools.partial(_open_unmapped, runtime))


def _open_unmapped(runtime: Runtime, module: ModuleType) -> None:
    if (original := getattr(module, "safe_open", None)) is None:
        return
    what = "transformers' mapping of checkpoints"
    uses = runtime.events.substitution(what, "reading each tensor, as it does on a Mac", "same", "library-patch")

    def safe_open(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("backend") == "mmap":  # only the releases that have the workaround name a backend
            uses.hit()
            kwargs["backend"] = "pread"
        return original(*args, **kwargs)

    runtime.ledger.set(module, "safe_open", safe_open)


def size_batching_cache(runtime: Runtime, initialization: ModuleType) -> None:
    """Continuous batching fills a share of the free memory with its cache. CUDA's share would make the host swap."""
    if runtime.device.type not in ("mps", "cpu") or not hasattr(initialization, "resolve_max_memory_percent"):
        return
    what = "transformers' cache for continuous batching"
    uses = runtime.events.substitution(what, "60% of the free memory, as on a Mac", "same", "library-patch")

    def with_a_macs_default(original: Function) -> Function:
        def resolve(cb_config: Any, *args: Any, **kwargs: Any) -> Any:
            if cb_config.max_memory_percent is None:
                uses.hit()
                cb_config.max_memory_percent = _SHARE_OF_UNIFIED_MEMORY
            return original(cb_config, *args, **kwargs)

        return resolve

    wrap(runtime.ledger, initialization, "resolve_max_memory_percent", with_a_macs_default)
