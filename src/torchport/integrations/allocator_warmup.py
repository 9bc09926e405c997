"""transformers reserves a model's whole size in one tensor, to warm CUDA's caching allocator.

On mps it skips that, since one Metal buffer holds less than a model that fits. Shown "cuda", it would not.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from torchport.compat.patching import wrap
from torchport.core.runtime import Runtime


def skip_warmup(runtime: Runtime, modeling_utils: ModuleType) -> None:
    if runtime.device.type != "mps" or not hasattr(modeling_utils, "caching_allocator_warmup"):
        return
    skipped = runtime.events.substitution(
        "transformers' allocator warm-up", "none, as transformers has it on mps", "same", "skipped-reservation"
    )

    def skip(*args: Any, **kwargs: Any) -> None:
        skipped.hit()

    wrap(runtime.ledger, modeling_utils, "caching_allocator_warmup", lambda _: skip)
