"""Putting an `nvidia-smi` on the program's PATH. The launcher imports this, so it imports nothing slow."""

from __future__ import annotations

import os
import sys
from collections.abc import MutableMapping

COMMAND = "nvidia-smi"
FOLDER_NAME = "torchport-commands"
FIGURES_VARIABLE = "_TORCHPORT_GPU_FIGURES"


def add_to_path(environment: MutableMapping[str, str], folder: str) -> None:
    """Create the command below `folder`, which is private to one run, unless there is one already."""
    if os.name != "posix" or find(environment.get("PATH", os.defpath)):
        return
    commands = os.path.join(folder, FOLDER_NAME)
    os.makedirs(commands, exist_ok=True)
    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    program = (
        f"import sys; sys.path.append({home!r}); from torchport.standins.nvml import nvidia_smi; nvidia_smi.main()"
    )
    with open(os.open(os.path.join(commands, COMMAND), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
        file.write(os.fsencode(f'#!/bin/sh\nexec {quoted(sys.executable)} -c {quoted(program)} "$@"\n'))
    environment["PATH"] = os.pathsep.join([environment.get("PATH", os.defpath), commands])


def find(path: str) -> str | None:
    candidates = (os.path.join(folder, COMMAND) for folder in path.split(os.pathsep))
    return next((each for each in candidates if os.access(each, os.X_OK)), None)


def is_ours(command: str | bytes | os.PathLike[str]) -> bool:
    return os.fsdecode(command).endswith(os.path.join(FOLDER_NAME, COMMAND))


def quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"
