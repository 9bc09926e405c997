"""Activation checkpointing replays the device's random stream.

Without this, torch recomputes dropout on mps with another mask, and the gradients are silently wrong.
"""

from __future__ import annotations

from torchport.compat.patching import wrap
from torchport.compat.private_attributes import as_started
from torchport.compat.private_names import place
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if redirect.backend.checkpoints_replay_random:
        return
    ledger, generator = redirect.ledger, redirect.backend.generator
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
    wrap(ledger, *place("get_device_states"), lambda _: lambda *args: ([0], [generator().get_state()]))
    wrap(
        ledger,
        *place("set_device_states"),
        lambda _: lambda devices, states, device_type=None: [generator().set_state(each) for each in states],
    )
