"""flash-linear-attention 0.2 to 0.6: on NVIDIA some of its kernels use inline assembly, and elsewhere plain Triton."""

from __future__ import annotations

from types import ModuleType

from torchport.core.runtime import Runtime


def avoid_assembly(runtime: Runtime, utilities: ModuleType) -> None:
    for flag in ("IS_NVIDIA", "is_nvidia"):
        if vars(utilities).get(flag):
            runtime.ledger.set(utilities, flag, False)
            runtime.events.substitution("fla's kernels for NVIDIA", "its portable ones", "same", "library-patch").hit()
