"""Stand-ins for CUDA-only packages."""

from __future__ import annotations

TYPE_CHECKING = False  # the launcher imports `commands` and must stay quick
if TYPE_CHECKING:
    from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    pass
