"""The protocols by which other libraries take a tensor's memory. They name the real device, whose memory it is."""

from __future__ import annotations

from typing import Any

import torch

from torchport.compat.patching import per_caller
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates:
        return
    real_answer = torch.Tensor.__dlpack_device__

    def dlpack_device(tensor: torch.Tensor) -> Any:
        if redirect.locations.is_on_gpu(tensor):
            redirect.events.substitution(
                "a tensor's DLPack device", f"{redirect.real}, where its memory is", "differs", "dlpack-device"
            ).hit_line()
        return real_answer(tensor)

    per_caller(redirect.runtime, [torch.Tensor], __dlpack_device__=dlpack_device)
