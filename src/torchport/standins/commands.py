"""Putting an `nvidia-smi` on the program's PATH. The launcher imports this, so it imports nothing slow."""

from __future__ import annotations

import os
import sys
from collections.abc import MutableMapping

COMMAND = "nvidia-smi"


def add_to_path(environment: MutableMapping[str, str], folder: str) -> None:
    """Create the command below `folder`, which is private to one run, unless the real one is installed."""
    path = environment.get("PATH", os.defpath)
    if os.name != "posix" or any(os.access(os.path.join(each, COMMAND), os.X_OK) for each in path.split(os.pathsep)):
        return
    commands = os.path.join(folder, "bin")
    os.makedirs(commands, exist_ok=True)
    python = "'" + sys.executable.replace("'", "'\\''") + "'"
    # Importing torch starts torchport, as in any other process of the run.
    program = "import torch; from torchport.standins.nvidia_smi import main; raise SystemExit(main())"
    with open(os.open(os.path.join(commands, COMMAND), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
        file.write(os.fsencode(f"#!/bin/sh\nexec {python} -c '{program}' \"$@\"\n"))
    environment["PATH"] = os.pathsep.join([path, commands])
