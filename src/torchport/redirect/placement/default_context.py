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
            real = names[device]
            initialize(self, device if real is None else real)
            if real is not None:
                self.device = real  # this very object: on the CPU target its identity tells the GPU from the host
                redirect.placements.hit()

        return start

    wrap(redirect.ledger, DeviceContext, "__init__", translating)
    if not redirect.runtime.translates:
        return
    get_default_device = torch.get_default_device

    def default_for_program() -> torch.device:
        device = get_default_device()
        if redirect.backend.is_host:
            return names.written_for_device() if torch_default_device() is names.real else device
        return names.written_for_device() if device.type == redirect.real else device

    per_caller(redirect.runtime, [torch], get_default_device=default_for_program)
