"""The properties of a GPU that the program sees. Those that only NVIDIA's have are invented, and reported so."""

from __future__ import annotations

import uuid
from typing import TypeVar

import torch

from torchport.backends.base import Backend
from torchport.core.runtime import Runtime
from torchport.gpus.visible import uuid_of

Value = TypeVar("Value")

# Ampere: the oldest generation on which programs choose bfloat16, which every target has.
CAPABILITY = (8, 0)
_OF_AN_A100 = {
    "major": CAPABILITY[0],
    "minor": CAPABILITY[1],
    "warp_size": 32,
    "max_threads_per_block": 1024,
    "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 65536,
    "shared_memory_per_block": 49152,
    "shared_memory_per_block_optin": 166912,
    "shared_memory_per_multiprocessor": 167936,
    "L2_cache_size": 40 * 2**20,
}


def invented_property(value: Value) -> Value:
    _report("CUDA device properties", "an A100's (compute capability 8.0)", "invented-property")
    return value


def invented_version(library: str, version: Value) -> Value:
    _report(f"the {library} version", f"{version}, although no {library} is in use", "invented-version")
    return version


def _report(what: str, replacement: str, code: str) -> None:
    if not torch.compiler.is_dynamo_compiling() and Runtime.active is not None:
        Runtime.active.events.substitution(what, replacement, "differs", code).hit()


class DeviceProperties:
    """What `torch.cuda.get_device_properties` returns. The name, the memory and the cores are the real device's."""

    is_multi_gpu_board = pci_bus_id = pci_device_id = pci_domain_id = 0

    def __init__(self, backend: Backend, installed_index: int = 0) -> None:
        self.name = self.gcnArchName = backend.name()
        self.total_memory, self.multi_processor_count = backend.total(), backend.cores()
        self.is_integrated = int(backend.shares_host_memory)
        self.uuid = uuid.UUID(uuid_of(installed_index))

    def __getattr__(self, name: str) -> int:
        if name not in _OF_AN_A100:
            raise AttributeError(f"'_CudaDeviceProperties' object has no attribute {name!r}")
        return invented_property(_OF_AN_A100[name])

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_OF_AN_A100]

    def __repr__(self) -> str:
        return (
            f"_CudaDeviceProperties(name={self.name!r}, major={self.major}, minor={self.minor}, "
            f"total_memory={self.total_memory // 2**20}MB, multi_processor_count={self.multi_processor_count})"
        )
