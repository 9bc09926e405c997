"""The CPU, standing in for a GPU."""

from __future__ import annotations

import os
import random
import struct

import torch

from torchport.backends.base import Backend
from torchport.backends.heap import heap_bytes
from torchport.compat.private_names import Generator as NativeGenerator

_SEGMENT = 20 * 2**20
_DEFAULT_SEED = 67280421310721  # of a generator that was never seeded
_WORDS = 624
_STATE = struct.Struct(f"QiiQ{_WORDS}Q")  # the seed, words left, whether seeded, the next word, and the words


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
        self.seed_at_random(self._generator)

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
        self.seed_generator(self._generator, seed)

    def seed_generator(self, generator: torch.Generator, seed: int) -> None:
        """The CPU's Mersenne twister reads 32 bits of a seed, and a GPU all 64. So a long seed fills the state."""
        super().seed_generator(generator, seed)
        stored = NativeGenerator.initial_seed(generator)
        if 2**32 <= (whole := stored ^ self.seed_mask) < 2**64 - 2**32 and whole != _DEFAULT_SEED:
            words = random.Random(stored).getstate()[1][:_WORDS]
            state = _STATE.pack(stored, 1, True, 0, *words).ljust(len(NativeGenerator.get_state(generator)), b"\0")
            NativeGenerator.set_state(generator, torch.frombuffer(bytearray(state), dtype=torch.uint8))


BACKEND = Cpu
