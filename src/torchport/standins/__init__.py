"""Stand-ins for CUDA-only packages, supplied when the real one is absent or has no kernels for this machine."""

from __future__ import annotations

TYPE_CHECKING = False  # the `nvidia-smi` command imports this package, and must start quickly
if TYPE_CHECKING:
    from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if runtime.translates and runtime.written_for == "cuda":
        from torchport.standins.finder import StandInFinder
        from torchport.standins.overlay import Overlay

        StandInFinder(runtime).install(runtime.ledger)
        Overlay(runtime).install()
