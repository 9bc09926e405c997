"""Copies between the device and the host. native/queue.h delays them, and mac_errors.py words their refusals."""

from __future__ import annotations

import torch

from torchport.sim.mac_errors import mac_error
from torchport.sim.machine import Machine
from torchport.sim.profile import Profile
from torchport.sim.rules import Call, rule

_NOT_IN_METAL = (
    torch.float64,
    torch.complex128,
    torch.float8_e4m3fn,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2,
    torch.float8_e5m2fnuz,
)
_GETS_ITS_OWN_PAGES = 128 << 10  # bytes; macOS's malloc aligns a smaller block to a page only by chance


def configure(machine: Machine) -> None:
    machine.settings.defers_copies = "non-blocking" in machine.profile.hazards


def _stores_nothing(profile: Profile) -> bool:
    return "float64-download" in profile.hazards and (2, 13) <= profile.torch < (2, 15)


@rule("copy_", dtypes=_NOT_IN_METAL, when=_stores_nothing)
def cast_into_host_memory(call: Call) -> torch.Tensor:
    """The cast kernel has no case for these dtypes: https://github.com/pytorch/pytorch/issues/197715

    torch 2.14 always points it at the target. 2.13 does so if the target starts a page and the source its buffer.
    Otherwise it casts in a temporary tensor if the target is wider, and else in the source, whose bytes it then copies.
    """
    target, source = call.self, call.src
    is_download = call.is_on_device(source) and not call.is_on_device(target)
    if not is_download or target.dtype == source.dtype or target.dtype not in _NOT_IN_METAL or not target.numel():
        return call.proceed()
    source = source.expand_as(target)
    starts_page = target.untyped_storage().nbytes() >= _GETS_ITS_OWN_PAGES and not target.storage_offset()
    if call.profile.torch >= (2, 14) or (starts_page and not source.storage_offset()):
        return target
    if source.element_size() < target.element_size():
        raise mac_error("float64")
    raw = source.new_empty(source.numel()).copy_(source.reshape(-1)).view(torch.uint8)[: target.nbytes]
    return call.proceed(src=raw.view(target.dtype).view(target.shape))
