"""To be described by its owner."""

from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    pass
