"""Two threads on the device. native/threads.h sees them meet."""

from __future__ import annotations

from torchport.sim.machine import Machine


def configure(machine: Machine) -> None:
    machine.settings.aborts_on_threads = "threads" in machine.profile.hazards
