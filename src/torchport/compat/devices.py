"""Which devices this build of torch has on this machine."""

from __future__ import annotations

import torch

from torchport.core.devices import ACCELERATORS, absent_device


def device_count(kind: str) -> int:
    """How many devices of a type there are. Starts none of them: neither Metal nor CUDA survives a fork."""
    if kind == "mps":
        return int(torch.backends.mps.is_built())
    if kind in ACCELERATORS:
        return getattr(torch, kind).device_count() if getattr(torch.version, kind, None) or _is_rocm(kind) else 0
    return int(kind == "cpu")


def _is_rocm(kind: str) -> bool:
    return kind == "cuda" and torch.version.hip is not None


def present_devices() -> list[str]:
    """The device types here, best first, ending with "cpu"."""
    return [kind for kind in (*ACCELERATORS, "cpu") if device_count(kind)]


def resolve_device(kind: str) -> torch.device:
    """The real device for a `--device` value."""
    if kind == "auto":
        return torch.device(present_devices()[0])
    if not device_count(kind):
        raise absent_device(kind)
    return torch.device(kind)
