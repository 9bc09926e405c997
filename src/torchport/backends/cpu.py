"""The CPU, standing in for a GPU."""

from __future__ import annotations

import os

import torch

from torchport.backends.base import Backend
from torchport.backends.heap import heap_bytes

_SEGMENT = 20 * 2**20


class Cpu(Backend):
    kind = "cpu"
    is_host = True
    shares_host_memory = True
    can_pin = False
    can_limit_memory = False
    has_collectives = False
    checkpoints_replay_random = False
    seed_mask = 0x5DEECE66D  # so that the device's stream does not repeat the host's numbers

    def __init__(self) -> None:
        super().__init__()
        self._baseline = heap_bytes()
        self._generator = torch.Generator()
        self._generator.seed()

    def name(self) -> str:
        return "CPU"

    def cores(self) -> int:
        return os.cpu_count() or 1

    def empty_cache(self) -> None:
        """The CPU allocator keeps no cache."""

    def limit_memory(self, fraction: float) -> None:
        """The CPU allocator has no limit to set."""

    def allocated(self) -> int:
        return max(heap_bytes() - self._baseline, 0)

    def reserved(self) -> int:
        """In whole segments, like CUDA's, so that it does not change with every small `malloc`."""
        return (self.allocated() // _SEGMENT + 1) * _SEGMENT

    def total(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def peaks(self) -> None:
        return None

    def generator(self) -> torch.Generator:
        return self._generator

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(seed ^ self.seed_mask)


BACKEND = Cpu
