"""float64 and complex128 on a device that lacks them. docs/float64.md describes the modes and the method."""

from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if runtime.device.type != "mps":
        return
    from torchport.ops.dtypes.float64.triggers import Float64Triggers

    Float64Triggers(runtime).install()
