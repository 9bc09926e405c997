"""Setting up the variables under which every Python process gets a simulated Mac. Imports no torch."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, MutableMapping

from torchport.core.errors import UsageError
from torchport.core.messages import say
from torchport.launch.environment import add_hook
from torchport.sim.options import VARIABLE, Options

HOOK = "torchport.sim.simulator:start_from_environment"


def is_active(environment: Mapping[str, str]) -> bool:
    return VARIABLE in environment


def is_real_mac() -> bool:
    return sys.platform == "darwin" and os.uname().machine == "arm64"


def enter(environment: MutableMapping[str, str], options: Options | None = None) -> None:
    """Set up the simulation. Without `options`, those of an enclosing `torchport sim` stay, else the defaults."""
    if is_real_mac():
        ignored = "" if options in (None, Options()) else " The simulator's options have no effect."
        say(f"this is a real Mac, so nothing is simulated and mps is the real device.{ignored}")
        return
    if sys.platform != "linux":
        raise UsageError(
            f"the simulated Mac needs Linux, and this is {sys.platform}. Use a Linux container, or WSL on Windows."
        )
    (options or Options.read(environment)).write(environment)
    add_hook(environment, HOOK, first=True)
