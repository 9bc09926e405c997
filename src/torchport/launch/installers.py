"""`torchport run pip install FOLDER`, for a project with CUDA extensions."""

from __future__ import annotations

import os

from torchport.core.messages import say

_NO_ISOLATION = "--no-build-isolation"


def beside_torch(command: list[str]) -> list[str]:
    """An isolated build has neither torchport nor the installed torch, so it could only fail."""
    names = [os.path.basename(word).rstrip("0123456789.") for word in command[:4]]
    if "pip" not in names or not {"install", "wheel"} & set(command[names.index("pip") :]):
        return command
    if not (folder := next(filter(_has_cuda_extension, command), None)):
        return command
    flags = [_NO_ISOLATION, *["--no-cache"] * (names[0] == "uv")]
    if flags := [flag for flag in flags if flag not in command]:
        say(f"adding {' '.join(flags)}, because {folder} builds a CUDA extension against the installed torch.")
    end = command.index("--") if "--" in command else len(command)
    return [*command[:end], *flags, *command[end:]]


def _has_cuda_extension(requirement: str) -> bool:
    try:
        with open(os.path.join(requirement.partition("[")[0] or os.devnull, "setup.py"), "rb") as script:
            return b"CUDAExtension" in script.read()
    except (OSError, ValueError):
        return False
