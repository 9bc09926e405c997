"""Stand-ins for CUDA-only packages, supplied when the real one is absent and the program cannot do without it."""

from __future__ import annotations

TYPE_CHECKING = False  # the launcher imports `commands` and must stay quick
if TYPE_CHECKING:
    from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if not runtime.translates or runtime.written_for != "cuda":
        return
    from torchport.standins import finder
    from torchport.standins.nvml import monitoring

    finder.install(runtime)
    monitoring.install(runtime)
