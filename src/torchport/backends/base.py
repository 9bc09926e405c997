"""What torchport asks of a real device. The defaults suit one whose torch module is modelled on `torch.cuda`."""

from __future__ import annotations

import importlib

import torch

from torchport.compat.private_names import Generator as NativeGenerator


class Backend:
    kind: str  # torch's device type

    is_host = False  # its tensors are CPU tensors, so torchport has to mark those that stand for a GPU's
    shares_host_memory = False
    can_pin = True
    copies_as_cuda_does = True  # to and from the host: at any address, in any dtype, and with non_blocking
    can_resize_storages = True
    can_limit_memory = True
    deepcopy_keeps_views = True
    has_streams = True  # its torch module has the stream and device functions that sharded training calls
    has_collectives = True  # torch has a process group for it, and DataParallel, DDP and SyncBatchNorm accept it
    has_complete_inductor = True
    checkpoints_replay_random = True  # torch's activation checkpoints save and restore its random state
    seed_mask = 0  # XORed into each seed

    def __init__(self) -> None:
        self.module = getattr(torch, self.kind)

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

    def seed_generator(self, generator: torch.Generator, seed: int) -> None:
        """Seed a generator of this device that stands for a GPU's."""
        NativeGenerator.manual_seed(generator, seed ^ self.seed_mask if isinstance(seed, int) else seed)

    def seed_at_random(self, generator: torch.Generator) -> int:
        self.seed_generator(generator, seed := NativeGenerator.seed(generator))
        return seed

    def initial_seed(self) -> int:
        return self.generator().initial_seed() ^ self.seed_mask


def backend_for(kind: str) -> Backend:
    return importlib.import_module(f"{__package__}.{kind}").BACKEND()
