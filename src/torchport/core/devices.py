"""Which devices this machine really has."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchport.core.errors import DeviceError

if TYPE_CHECKING:
    import torch

ACCELERATORS = ("cuda", "mps", "xpu")  # in order of preference


def device_count(kind: str) -> int:
    """How many devices of a type there are. Starts none of them: neither Metal nor CUDA survives a fork."""
    import torch

    if kind == "mps":
        return int(torch.backends.mps.is_built())
    if kind in ACCELERATORS:
        return getattr(torch, kind).device_count() if getattr(torch.version, kind, None) or _is_rocm(kind) else 0
    return int(kind == "cpu")


def _is_rocm(kind: str) -> bool:
    import torch

    return kind == "cuda" and torch.version.hip is not None


def present_devices() -> list[str]:
    """The device types here, best first, ending with "cpu"."""
    return [kind for kind in (*ACCELERATORS, "cpu") if device_count(kind)]


def absent_device(kind: str) -> DeviceError:
    hint = ", or --device sim for a simulated Mac" if kind == "mps" else ""
    return DeviceError(f"there is no {kind} device on this machine. Use --device auto for the best one present{hint}.")


def resolve_device(kind: str) -> torch.device:
    """The real device for a `--device` value."""
    import torch

    if kind == "auto":
        return torch.device(present_devices()[0])
    if not device_count(kind):
        raise absent_device(kind)
    return torch.device(kind)
