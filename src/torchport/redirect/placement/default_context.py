"""`torch.set_default_device("cuda")` and `with torch.device("cuda")`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import per_caller, wrap
from torchport.compat.private_attributes import torch_default_device
from torchport.compat.private_names import DeviceContext
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    names = redirect.names

    def translating(initialize: Callable[..., None]) -> Callable[..., None]:
        def start(self: Any, device: Any) -> None:
            real = device if names.is_real(device) else names[device]
            initialize(self, device if real is None else real)
            if real is not None:
                # This very object: its identity tells one GPU from another, and on the CPU target from the host.
                is_numbered = redirect.several is not None and device is not real and str(device) != "cuda"
                self.device = names.real_of[names.gpu_named(device) or 0] if is_numbered else real
                redirect.placements.hit()

        return start

    wrap(redirect.ledger, DeviceContext, "__init__", translating)
    if not redirect.runtime.translates:
        return
    get_default_device = torch.get_default_device

    def default_for_program() -> torch.device:
        if names.is_real(chosen := torch_default_device()):
            return torch.device(redirect.written_for, names.index_of(chosen, redirect.written_for))
        device = get_default_device()
        return names.written_for_device() if device.type == redirect.real and not redirect.backend.is_host else device

    per_caller(redirect.runtime, [torch], get_default_device=default_for_program)
