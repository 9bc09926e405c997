"""Telling workers that Metal was found, or the user why `auto` chose the CPU on a Mac."""

from __future__ import annotations

import os

from torchport.compat.devices import NO_METAL, lacks_metal
from torchport.compat.metal_probe import FOUND_VARIABLE
from torchport.core.messages import say
from torchport.launch.environment import INTERNAL_PREFIX
from torchport.redirect.context import Redirect

_SAID = f"{INTERNAL_PREFIX}SAID_NO_METAL"


def install(redirect: Redirect) -> None:
    settings = redirect.runtime.settings
    if redirect.runtime.device.type == "mps":
        redirect.ledger.set_item(os.environ, FOUND_VARIABLE, "1")
    if settings.device != "auto" or not redirect.backend.is_host or not lacks_metal():
        return
    redirect.events.substitution("the Mac's GPU", "the CPU: Metal cannot be reached", "slower", "no-metal").hit()
    if not settings.quiet and _SAID not in os.environ:
        redirect.ledger.set_item(os.environ, _SAID, "1")  # so that workers do not repeat it
        say(f"{NO_METAL}, so the CPU is used. Run from an ordinary terminal to use the GPU.")
