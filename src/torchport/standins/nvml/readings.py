"""What the stand-ins for NVIDIA's monitoring tools can say about the real device."""

from __future__ import annotations

import os
from typing import NamedTuple

from torchport.gpus.visible import gpu_count, own_gpu_index


class Figures(NamedTuple):
    name: str
    total: int  # bytes, like the next two
    free: int
    own: int  # held by the process below
    pid: int
    cuda_version: str  # the one that the program sees
    gpus: int = 1  # all are the one real device, and have the same figures
    own_gpu: int = 0  # the index of the one that the process uses

    @property
    def used(self) -> int:
        return self.total - self.free


def listed_gpus() -> int:
    """NVIDIA's tools list a GPU even if CUDA_VISIBLE_DEVICES hides it."""
    return max(gpu_count(), 1)


def uuid(index: int) -> str:
    return f"GPU-00000000-0000-0000-0000-{index:012}"


def measure() -> Figures:
    """The figures that this process gets from `torch.cuda`."""
    import torch

    from torchport.gpus.cuda_version import cuda_version

    free, total = torch.cuda.mem_get_info()
    name, own = torch.cuda.get_device_name(), torch.cuda.memory_reserved()
    return Figures(name, total, free, own, os.getpid(), cuda_version(), listed_gpus(), own_gpu_index())
