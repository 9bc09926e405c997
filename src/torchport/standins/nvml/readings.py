"""What the stand-ins for NVIDIA's monitoring tools can say about the real device."""

from __future__ import annotations

import os
from typing import NamedTuple

from torchport.gpus.visible import installed_gpus, installed_index, uuid_of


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


def uuid(index: int) -> str:
    return f"GPU-{uuid_of(index)}"


def measure() -> Figures:
    """The figures that this process gets from `torch.cuda`."""
    import torch

    from torchport.gpus.cuda_version import cuda_version

    free, total = torch.cuda.mem_get_info()
    name, own = torch.cuda.get_device_name(), torch.cuda.memory_reserved()
    own_gpu = installed_index(torch.cuda.current_device())
    return Figures(name, total, free, own, os.getpid(), cuda_version(), installed_gpus(), own_gpu)
