"""Which devices this build of torch has on this machine."""

from __future__ import annotations

import torch

from torchport.compat.metal_probe import finds_metal
from torchport.core.devices import ACCELERATORS, absent_device
from torchport.core.errors import DeviceError

NO_METAL = (
    "torch cannot reach Metal, as happens in a sandbox, in some virtual machines and on a macOS too old for this torch"
)


def device_count(kind: str) -> int:
    """How many devices of a type there are. Starts none of them: neither Metal nor CUDA survives a fork."""
    if kind == "mps":
        return int(torch.backends.mps.is_built() and _reaches_metal())
    if kind in ACCELERATORS:
        return getattr(torch, kind).device_count() if getattr(torch.version, kind, None) or _is_rocm(kind) else 0
    return int(kind == "cpu")


def _reaches_metal() -> bool:
    """torch's own answer starts Metal, so it is asked only when another process has found no Metal to start."""
    return finds_metal(torch.__version__) or torch.backends.mps.is_available()


def lacks_metal() -> bool:
    """Whether torch has mps, but cannot use it here."""
    return torch.backends.mps.is_built() and not device_count("mps")


def _is_rocm(kind: str) -> bool:
    return kind == "cuda" and torch.version.hip is not None


def present_devices() -> list[str]:
    """The device types here, best first, ending with "cpu"."""
    return [kind for kind in (*ACCELERATORS, "cpu") if device_count(kind)]


def resolve_device(kind: str) -> torch.device:
    """The real device for a `--device` value."""
    if kind == "auto":
        return torch.device(present_devices()[0])
    if kind == "mps" and lacks_metal():
        raise DeviceError(f"{NO_METAL}. Run from an ordinary terminal, or use --device cpu.")
    if not device_count(kind):
        raise absent_device(kind)
    return torch.device(kind)
