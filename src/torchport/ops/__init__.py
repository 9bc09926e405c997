"""Filling the real device's gaps: missing ops, limits inside kernels, sparse layouts and dtypes."""

from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if runtime.device.type == "cpu":
        return
    from torchport.ops import missing

    with runtime.feature("running the ops that the device lacks"):
        missing.install(runtime)
