"""The kinds of device that torchport knows."""

from torchport.core.errors import DeviceError

ACCELERATORS = ("cuda", "mps", "xpu")  # in order of preference


def absent_device(kind: str) -> DeviceError:
    hint = ", or --device sim for a simulated Mac" if kind == "mps" else ""
    return DeviceError(f"there is no {kind} device on this machine. Use --device auto for the best one present{hint}.")
