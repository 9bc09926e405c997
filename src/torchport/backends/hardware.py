"""The real device's own facilities, behind one interface."""

from __future__ import annotations

import os
from typing import Any

import torch

from torchport.compat.private_names import _get_default_mps_generator

# XORed into seeds on the CPU target, so that the "device" does not repeat the host's numbers.
SEED_MASK = 0x5DEECE66D
_SEGMENT = 20 * 2**20


class Hardware:
    """An accelerator whose module is modelled on `torch.cuda`: cuda itself, and xpu."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.module: Any = getattr(torch, kind)

    def name(self) -> str:
        return self.module.get_device_name()

    def cores(self) -> int:
        return getattr(self.module.get_device_properties(), "multi_processor_count", 1)

    def synchronize(self) -> None:
        self.module.synchronize()

    def empty_cache(self) -> None:
        self.module.empty_cache()

    def limit_memory(self, fraction: float) -> None:
        self.module.set_per_process_memory_fraction(fraction)

    def allocated(self) -> int:
        return self.module.memory_allocated()

    def reserved(self) -> int:
        return self.module.memory_reserved()

    def total(self) -> int:
        return self.module.get_device_properties().total_memory

    def peaks(self) -> tuple[int, int] | None:
        """The most ever allocated and reserved, if the device keeps count."""
        try:
            stats = torch.accelerator.memory_stats()
        except RuntimeError:  # mps before torch 2.13
            return None
        return (stats["allocated_bytes.all.peak"], stats["reserved_bytes.all.peak"]) if stats else None

    def reset_peaks(self) -> None:
        if self.peaks() is not None:
            torch.accelerator.reset_peak_memory_stats()

    def generator(self) -> torch.Generator:
        self.module.init()
        return self.module.default_generators[self.module.current_device()]

    def seed(self, seed: int) -> None:
        self.module.manual_seed_all(seed)

    def initial_seed(self) -> int:
        return self.generator().initial_seed()


class Mps(Hardware):
    def name(self) -> str:
        return torch.backends.mps.get_name() if hasattr(torch.backends.mps, "get_name") else "Apple GPU"

    def cores(self) -> int:
        return torch.backends.mps.get_core_count() if hasattr(torch.backends.mps, "get_core_count") else 1

    def allocated(self) -> int:
        return torch.mps.current_allocated_memory()

    def reserved(self) -> int:
        return torch.mps.driver_allocated_memory()

    def total(self) -> int:
        return torch.mps.recommended_max_memory()

    def generator(self) -> torch.Generator:
        return _get_default_mps_generator()

    def seed(self, seed: int) -> None:
        torch.mps.manual_seed(seed)


class Cpu(Hardware):
    def __init__(self, kind: str) -> None:
        from torchport.backends.heap import heap_bytes

        super().__init__(kind)
        self._heap_bytes, self._baseline = heap_bytes, heap_bytes()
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
        return max(self._heap_bytes() - self._baseline, 0)

    def reserved(self) -> int:
        """In whole segments, like CUDA's, so that it does not flicker with every small `malloc`."""
        return (self.allocated() // _SEGMENT + 1) * _SEGMENT

    def total(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def peaks(self) -> None:
        return None

    def generator(self) -> torch.Generator:
        return self._generator

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(seed ^ SEED_MASK)

    def initial_seed(self) -> int:
        return self._generator.initial_seed() ^ SEED_MASK


def hardware_for(kind: str) -> Hardware:
    return {"mps": Mps, "cpu": Cpu}.get(kind, Hardware)(kind)
