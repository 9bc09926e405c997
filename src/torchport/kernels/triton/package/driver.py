"""`triton.runtime.driver`: the GPU that code which launches kernels is told of."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from torchport.core.runtime import Runtime
from torchport.gpus.properties import CAPABILITY, invented_property
from torchport.kernels.triton.package.timing import do_bench

__all__ = ["GPUTarget", "driver"]

# Programs launch one program for each multiprocessor, which then loops over its share of the work. The programs of a
# grid run at once here, and the turns of a loop do not.
MULTIPROCESSORS = 1024


class GPUTarget(NamedTuple):
    backend: str
    arch: int | str
    warp_size: int


def multiprocessors() -> int:
    if not torch.compiler.is_dynamo_compiling() and Runtime.active is not None:
        what = "the number of multiprocessors, for Triton's grids"
        Runtime.active.events.substitution(what, str(MULTIPROCESSORS), "differs", "invented-property").hit()
    return MULTIPROCESSORS


def _device_properties(index: int | None = None) -> dict[str, int]:
    """Beside the multiprocessors, an A100's."""
    memory = {"max_shared_mem": 166912, "mem_clock_rate": 1215000, "mem_bus_width": 5120}
    cores = {"max_num_regs": 65536, "warpSize": 32, "sm_clock_rate": 1410000}
    return invented_property({"multiprocessor_count": multiprocessors(), **memory, **cores})


class Driver:
    utils = SimpleNamespace(get_device_properties=_device_properties)

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return invented_property(GPUTarget("cuda", 10 * CAPABILITY[0] + CAPABILITY[1], 32))

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return invented_property(CAPABILITY)

    def get_current_device(self) -> int:
        return torch.cuda.current_device()

    def set_current_device(self, device: int) -> None:
        torch.cuda.set_device(device)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", self.get_current_device())

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return do_bench


# Importing the module `triton.runtime.driver` puts it in the place of the object, so both have these names.
active = default = Driver()
driver = SimpleNamespace(active=active, default=default)
