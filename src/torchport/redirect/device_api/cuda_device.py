"""`torch.cuda`: choosing, describing and waiting for the device."""

from __future__ import annotations

import uuid
from types import SimpleNamespace
from typing import Any

import torch

from torchport.redirect.context import Redirect

# Ampere: the oldest generation on which programs choose bfloat16, which every target has.
CAPABILITY = (8, 0)


def install(redirect: Redirect) -> None:
    if redirect.real == "cuda":
        return
    names, hardware = redirect.names, redirect.hardware
    state = SimpleNamespace(index=None, sync_debug_mode=0)

    def current_device() -> int:
        return names.index_of(state.index)

    def set_device(device: Any) -> None:
        if (index := names.index_of(device)) >= 0:
            state.index = index

    def synchronize(device: Any = None) -> None:
        names.index_of(device)
        hardware.synchronize()

    def get_device_properties(device: Any = None) -> DeviceProperties:
        names.index_of(device)
        return DeviceProperties(redirect)

    def get_device_capability(device: Any = None) -> tuple[int, int]:
        names.index_of(device)
        return CAPABILITY

    def set_sync_debug_mode(debug_mode: int | str) -> None:
        state.sync_debug_mode = {"default": 0, "warn": 1, "error": 2}.get(debug_mode, debug_mode)  # type: ignore[arg-type]
        if state.sync_debug_mode:
            redirect.note("torch.cuda.set_sync_debug_mode", "no warnings about synchronizing", "differs")

    def start_block(block: Any, device: Any) -> None:
        block.idx, block.prev_idx = names.index_of(device), -1

    def start_block_of(block: Any, obj: Any) -> None:
        start_block(block, None if obj.device.type == redirect.real else -1)

    def enter_block(block: Any) -> None:
        block.prev_idx = state.index
        set_device(block.idx)

    def leave_block(block: Any, *error: object) -> bool:
        state.index = block.prev_idx
        return False

    redirect.provide([torch.cuda.device], __init__=start_block, __enter__=enter_block, __exit__=leave_block)
    redirect.provide(
        [torch.cuda.CudaError], __init__=lambda self, code: RuntimeError.__init__(self, f"CUDA error {code}")
    )
    redirect.provide([torch.backends.cuda], cufft_plan_cache=_NoPlanCache())
    redirect.provide([torch.cuda.device_of], __init__=start_block_of)
    redirect.provide(
        [torch.cuda],
        init=lambda: names.check_index("cuda", None),
        current_device=current_device,
        set_device=set_device,
        synchronize=synchronize,
        get_device_properties=get_device_properties,
        get_device_name=lambda device=None: get_device_properties(device).name,
        get_device_capability=get_device_capability,
        get_arch_list=lambda: ["sm_{}{}".format(*CAPABILITY)],
        can_device_access_peer=lambda device, peer_device: names.index_of(device) != names.index_of(peer_device),
        get_sync_debug_mode=lambda: state.sync_debug_mode,
        set_sync_debug_mode=set_sync_debug_mode,
        ipc_collect=lambda: None,  # no memory is shared between processes, so none awaits collection
    )
    for name in ("current_device", "get_device_name", "get_device_capability"):  # constants to a tracer
        function = getattr(torch.cuda, name)
        redirect.queries[id(function)] = function, function


class _NoPlanCache:
    """No other device's FFT keeps cuFFT plans, so the cache is always empty."""

    size, max_size = 0, 4096

    def __getitem__(self, device: Any) -> _NoPlanCache:
        return self

    def clear(self) -> None:
        """There is nothing to clear."""


class DeviceProperties:
    """The real device's name, memory and cores; the fields that only an NVIDIA GPU has are an A100's."""

    major, minor = CAPABILITY
    is_multi_gpu_board = pci_bus_id = pci_device_id = pci_domain_id = 0
    warp_size = 32
    max_threads_per_block = 1024
    max_threads_per_multi_processor = 2048
    regs_per_multiprocessor = 65536
    shared_memory_per_block = 49152
    shared_memory_per_block_optin = 166912
    shared_memory_per_multiprocessor = 167936
    L2_cache_size = 40 * 2**20

    def __init__(self, redirect: Redirect) -> None:
        hardware = redirect.hardware
        self.name = self.gcnArchName = hardware.name()
        self.total_memory, self.multi_processor_count = hardware.total(), hardware.cores()
        self.is_integrated = int(redirect.real != "xpu")
        self.uuid = uuid.uuid5(uuid.NAMESPACE_OID, self.name)

    def __repr__(self) -> str:
        return (
            f"_CudaDeviceProperties(name={self.name!r}, major={self.major}, minor={self.minor}, "
            f"total_memory={self.total_memory // 2**20}MB, multi_processor_count={self.multi_processor_count})"
        )
