"""Activation checkpointing replays the device's random stream.

Without this, torch recomputes dropout on mps with another mask, and the gradients are silently wrong.
"""

from __future__ import annotations

from typing import Any

import torch

from torchport.compat.patching import wrap
from torchport.compat.private_attributes import as_started
from torchport.compat.private_names import place, tree_leaves
from torchport.redirect.context import Redirect
from torchport.redirect.device_api.seeds import stream_of


def install(redirect: Redirect) -> None:
    if redirect.backend.checkpoints_replay_random:
        return
    ledger = redirect.ledger
    wrap(
        ledger,
        *place("_get_device_module"),
        lambda find: lambda device="cuda": as_started(find(device)) if device in ("cuda", "mps") else find(device),
    )
    if redirect.backend.is_host:  # torch finds no device among the arguments, and would save only the host's state
        guesses = {"cpu", *redirect.names.emulated}  # on a Mac its guess is mps
        wrap(
            ledger,
            *place("_infer_device_type"),
            lambda infer: lambda *args: redirect.written_for if (found := infer(*args)) in guesses else found,
        )

    def state_of(device: Any) -> torch.Tensor:
        with stream_of(redirect, device):
            return redirect.backend.generator().get_state()

    def get_device_states(*args: Any) -> tuple[list[Any], list[torch.Tensor]]:
        devices: list[Any] = [0]
        if (gpus := redirect.several) is not None:
            found = {gpus.gpu_of(each) for each in tree_leaves(args) if torch.is_tensor(each) and gpus.is_on_gpu(each)}
            # Without the tracker, ops draw from the home GPU's stream.
            devices = list(found if found and gpus.tracker is not None else found | {gpus.gpu})
        return devices, [state_of(device) for device in devices]

    def set_device_states(devices: Any, states: Any, device_type: str | None = None) -> None:
        for device, state in zip(devices, states, strict=False):
            with stream_of(redirect, device):
                redirect.backend.generator().set_state(state)

    wrap(ledger, *place("get_device_states"), lambda _: get_device_states)
    wrap(ledger, *place("set_device_states"), lambda _: set_device_states)
