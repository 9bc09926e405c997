"""torch is built with mps but finds no device: https://github.com/pytorch/pytorch/issues/177819"""

from __future__ import annotations

from torchport.compat.private_names import _C
from torchport.core.ledger import Ledger
from torchport.sim.machine import Machine
from torchport.sim.switch import refuse_everything

_ledger = Ledger()


def configure(machine: Machine) -> None:
    _ledger.undo()
    if "unreachable-metal" in machine.profile.hazards:
        # The wheels blame the version of macOS, whatever the cause.
        release = machine.profile.torch
        needed = "macOS 15.0" if release >= (2, 15) else "macOS 14.0" if release >= (2, 12) else "MacOS 14.0"
        text = f"The MPS backend is supported on {needed}+. Current OS version can be queried using `sw_vers`"
        _ledger.set(_C, "_mps_is_available", lambda: False)
        _ledger.defer(refuse_everything(machine, lambda: RuntimeError(text)))
