"""`torch.cuda`: choosing, describing and waiting for the device."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch

from torchport.compat.patching import ANSWERS, replace
from torchport.gpus.properties import CAPABILITY, DeviceProperties, invented_property
from torchport.gpus.visible import check_gpu_index, fix_visible_gpus, installed_index
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda:
        return
    names, backend = redirect.names, redirect.backend
    current, state = names.current, SimpleNamespace(sync_debug_mode=0)

    def current_device() -> int:
        return names.index_of(None)

    def init() -> None:
        check_gpu_index("cuda", None)
        fix_visible_gpus()

    def set_device(device: Any) -> None:
        if (index := names.index_of(device)) >= 0:
            names.report_if_merged(index)
            current.set(index)

    def synchronize(device: Any = None) -> None:
        names.index_of(device)
        backend.synchronize()

    def get_device_properties(device: Any = None) -> DeviceProperties:
        return DeviceProperties(backend, installed_index(names.index_of(device)))

    def get_device_capability(device: Any = None) -> tuple[int, int]:
        names.index_of(device)
        return invented_property(CAPABILITY)

    def set_sync_debug_mode(debug_mode: int | str) -> None:
        state.sync_debug_mode = {"default": 0, "warn": 1, "error": 2}.get(debug_mode, debug_mode)  # type: ignore[arg-type]
        if state.sync_debug_mode:
            redirect.events.substitution(
                "torch.cuda.set_sync_debug_mode", "no warnings about synchronizing", "differs", "sync-debug"
            ).hit()

    def start_block(block: Any, device: Any) -> None:
        block.idx, block.prev_idx = names.index_of(device), -1

    def start_block_of(block: Any, obj: Any) -> None:
        data = obj.untyped() if isinstance(obj, torch.TypedStorage) else obj
        start_block(block, redirect.locations.gpu_of(data).index if redirect.locations.is_on_gpu(data) else -1)

    def enter_block(block: Any) -> None:
        block.prev_idx = current.get()
        current.remember()
        set_device(block.idx)

    def leave_block(block: Any, *error: object) -> bool:
        current.restore()
        return False

    replace(redirect.ledger, [torch.cuda.device], __init__=start_block, __enter__=enter_block, __exit__=leave_block)
    replace(
        redirect.ledger,
        [torch.cuda.CudaError],
        __init__=lambda self, code: RuntimeError.__init__(self, f"CUDA error {code}"),
    )
    replace(redirect.ledger, [torch.backends.cuda], cufft_plan_cache=_NoPlanCache())
    replace(redirect.ledger, [torch.cuda.device_of], __init__=start_block_of)
    replace(
        redirect.ledger,
        [torch.cuda],
        init=init,
        current_device=current_device,
        set_device=set_device,
        synchronize=synchronize,
        get_device_properties=get_device_properties,
        get_device_name=lambda device=None: get_device_properties(device).name,
        get_device_capability=get_device_capability,
        get_arch_list=lambda: ["sm_{}{}".format(*invented_property(CAPABILITY))],
        can_device_access_peer=lambda device, peer_device: names.index_of(device) != names.index_of(peer_device),
        get_sync_debug_mode=lambda: state.sync_debug_mode,
        set_sync_debug_mode=set_sync_debug_mode,
        ipc_collect=lambda: None,  # no memory is shared between processes, so none awaits collection
    )
    for name in ("current_device", "get_device_name", "get_device_capability"):  # constants to a tracer
        function = getattr(torch.cuda, name)
        redirect.ledger.set_item(ANSWERS, id(function), (function, function))


class _NoPlanCache:
    """No other device's FFT keeps cuFFT plans, so the cache is always empty."""

    size, max_size = 0, 4096

    def __getitem__(self, device: Any) -> _NoPlanCache:
        return self

    def clear(self) -> None:
        """There is nothing to clear."""
