"""Activation checkpointing replays the device's random stream.

Without this, torch recomputes dropout on mps with another mask, and the gradients are silently wrong.
"""

from __future__ import annotations

from torchport.core.internals.redirect import as_started, private
from torchport.core.wrapping import wrap
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if redirect.real not in ("mps", "cpu"):
        return
    ledger, generator = redirect.ledger, redirect.hardware.generator
    wrap(
        ledger,
        *private.place("checkpoint_device_module"),
        lambda find: lambda device="cuda": as_started(find(device)) if device in ("cuda", "mps") else find(device),
    )
    if redirect.real == "cpu":  # torch finds no device among the arguments, and would save only the host's state
        wrap(
            ledger,
            *private.place("checkpoint_device_type"),
            lambda infer: lambda *args: redirect.shown if (found := infer(*args)) == "cpu" else found,
        )
    wrap(ledger, *private.place("checkpoint_get_states"), lambda _: lambda *args: ([0], [generator().get_state()]))
    wrap(
        ledger,
        *private.place("checkpoint_set_states"),
        lambda _: lambda devices, states, device_type=None: [generator().set_state(each) for each in states],
    )
