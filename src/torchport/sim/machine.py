"""The state of the simulated Mac that its kernels and errors depend on."""

from __future__ import annotations

import ctypes
from typing import Any

from torchport.sim.options import Options
from torchport.sim.profile import Profile


class Machine:
    options: Options
    profile: Profile
    history: dict[Any, Any]  # what bugs remember between calls
    graphs: dict[Any, bytes]  # see hazards/shape_memory.py

    def __init__(self, native: ctypes.CDLL) -> None:
        self.native = native
        self.settings = native.sim_settings().contents

    def become(self, options: Options, profile: Profile) -> None:
        self.options, self.profile, self.history, self.graphs = options, profile, {}, {}
