"""Stand-ins for CUDA-only packages, supplied when the real one is absent and the program cannot do without it."""

from __future__ import annotations

TYPE_CHECKING = False  # the `nvidia-smi` command imports this package, and must start quickly
if TYPE_CHECKING:
    from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if runtime.translates and runtime.written_for == "cuda":
        from torchport.standins.finder import StandInFinder

        StandInFinder().install(runtime.ledger)
