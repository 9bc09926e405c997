"""What the stand-ins for NVIDIA's monitoring tools can truthfully say."""

from __future__ import annotations

import os
from typing import NamedTuple

UUID = "GPU-00000000-0000-0000-0000-000000000000"


class Figures(NamedTuple):
    name: str
    total: int  # bytes, like the next two
    free: int
    own: int  # held by the process below
    pid: int
    cuda_version: str  # the one that the program is shown

    @property
    def used(self) -> int:
        return self.total - self.free


def measure() -> Figures:
    """The figures that this process gets from `torch.cuda`."""
    import torch

    from torchport.gpus.cuda_version import cuda_version

    free, total = torch.cuda.mem_get_info()
    return Figures(torch.cuda.get_device_name(), total, free, torch.cuda.memory_reserved(), os.getpid(), cuda_version())
