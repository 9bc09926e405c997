"""`torch.set_default_device("cuda")` and `with torch.device("cuda")`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import wrap
from torchport.compat.private_attributes import torch_default_device
from torchport.compat.private_names import DeviceContext
from torchport.redirect.context import Redirect
from torchport.redirect.placement.on_device import placement_counter


def install(redirect: Redirect) -> None:
    names, placed = redirect.names, placement_counter(redirect)

    def translating(initialize: Callable[..., None]) -> Callable[..., None]:
        def start(self: Any, device: Any) -> None:
            real = names[device]
            initialize(self, device if real is None else real)
            if real is not None:
                self.device = real  # this very object: on the CPU target it is what tells the two sides apart
                placed.hit()

        return start

    wrap(redirect.ledger, DeviceContext, "__init__", translating)
    if not redirect.runtime.translates:
        return
    get_default_device = torch.get_default_device

    def shown_default() -> torch.device:
        device = get_default_device()
        if redirect.real == "cpu":
            return names.written_for_device() if torch_default_device() is names.real else device
        return names.written_for_device() if device.type == redirect.real else device

    redirect.answer_per_caller([torch], "get_default_device", shown_default)
