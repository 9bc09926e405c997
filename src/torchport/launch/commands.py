"""Putting an `nvidia-smi` on the program's PATH."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import MutableMapping
from shutil import which  # bound now, because `shutil.which` is later wrapped to hide our command

COMMAND = "nvidia-smi"
FOLDER_NAME = "torchport-commands"
FIGURES_VARIABLE = "_TORCHPORT_GPU_FIGURES"


def add_to_path(environment: MutableMapping[str, str], folder: str) -> None:
    """Create the command below `folder`, which is private to one run, unless there is one already."""
    if os.name != "posix" or which(COMMAND, path=environment.get("PATH", os.defpath)):
        return
    commands = os.path.join(folder, FOLDER_NAME)
    os.makedirs(commands, exist_ok=True)
    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    program = (
        f"import sys; sys.path.append({home!r}); from torchport.standins.nvml import nvidia_smi; nvidia_smi.main()"
    )
    with open(os.open(os.path.join(commands, COMMAND), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
        file.write(os.fsencode(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", program])} "$@"\n'))
    environment["PATH"] = os.pathsep.join([environment.get("PATH", os.defpath), commands])


def is_ours(command: str | bytes | os.PathLike[str]) -> bool:
    return os.fsdecode(command).endswith(os.path.join(FOLDER_NAME, COMMAND))
