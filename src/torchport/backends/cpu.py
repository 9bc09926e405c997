"""The CPU, standing in for a GPU."""

from __future__ import annotations

import ctypes
import os
import sys

import torch

from torchport.backends.base import Backend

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
        self._baseline = _heap_bytes()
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
        return max(_heap_bytes() - self._baseline, 0)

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


def _heap_bytes() -> int:
    """How many bytes this process holds from `malloc`, which is where CPU tensors live."""
    if sys.platform != "win32":
        libc = ctypes.CDLL(None)
        if hasattr(libc, "mallinfo2"):  # glibc 2.33 and later
            libc.mallinfo2.restype = _GlibcInfo
            info = libc.mallinfo2().fields
            return info[4] + info[7]  # in mapped blocks, and in use in the arenas
        if hasattr(libc, "malloc_zone_statistics"):  # macOS
            statistics = (ctypes.c_size_t * 4)()
            libc.malloc_zone_statistics(None, statistics)
            return statistics[1]  # size_in_use
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return 0


class _GlibcInfo(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]


BACKEND = Cpu
