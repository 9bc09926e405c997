"""Hazards that are patches to the process rather than rules of a kernel."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from torchport.core.ledger import Ledger
from torchport.sim.library import ANSWER_BYTES, EVERY_DTYPE, Explain
from torchport.sim.machine import Machine

_answers: list[object] = []  # native code points into them


def while_on(hazard: str, patch: Callable[[Machine, Ledger], None]) -> Callable[[Machine], None]:
    """A `configure` step that keeps `patch` applied just while the hazard is on."""
    ledger = Ledger()

    def configure(machine: Machine) -> None:
        if hazard not in machine.profile.hazards:
            ledger.undo()
        elif not ledger:
            patch(machine, ledger)

    return configure


def refuse_everything(machine: Machine, problem: Callable[[], Exception]) -> Callable[[], None]:
    """Have each allocation and each kernel on the device raise `problem()`. The result restores the usual errors."""
    settings = machine.settings
    usual = ctypes.cast(settings.explain, ctypes.c_void_p).value or 0

    def answer(kind: bytes, op: bytes, detail: bytes, number: int, buffer: int) -> None:
        error = problem()
        text = f"{type(error).__name__}:{error}".encode()[: ANSWER_BYTES - 1] + b"\0"
        ctypes.memmove(buffer, text, len(text))

    _answers.append(explain := Explain(answer))
    settings.explain = explain
    settings.unallocatable_dtypes = settings.uncomputable_dtypes = EVERY_DTYPE
    return lambda: setattr(settings, "explain", Explain(usual))
