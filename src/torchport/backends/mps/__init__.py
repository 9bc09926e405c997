"""Apple's GPU."""

from __future__ import annotations

import torch

from torchport.backends.base import Backend
from torchport.compat.private_names import current


class Mps(Backend):
    """Each missing ability is worked around on every supported release of torch."""

    kind = "mps"
    shares_host_memory = True
    can_pin = False
    copies_as_cuda_does = False  # see redirect/copies/staging.py
    can_resize_storages = False
    deepcopy_keeps_views = False
    has_streams = False  # torch 2.15 adds some of the functions
    has_collectives = False
    has_complete_inductor = False  # https://github.com/pytorch/pytorch/issues/150121
    checkpoints_replay_random = False  # https://github.com/pytorch/pytorch/pull/194478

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
        return current("_get_default_mps_generator")()

    def seed(self, seed: int) -> None:
        torch.mps.manual_seed(seed)


BACKEND = Mps
