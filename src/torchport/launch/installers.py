"""pip and uv under `torchport run`, where they may build CUDA extensions."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import MutableMapping

from torchport.core.messages import say

_NO_ISOLATION = "--no-build-isolation"
_DOWNLOADS = ("http", "http-v2")  # the folders of pip's cache that hold nothing built here


def discard_built_wheels(environment: MutableMapping[str, str], run_folder: str | None) -> None:
    """A CUDA extension that pip builds now works only under torchport, and must not be reused for a real GPU.

    So pip gets a cache that goes with `run_folder`, in which only the downloads lead to the user's own.
    """
    if "PIP_NO_CACHE_DIR" in environment:
        return
    if run_folder is None:
        environment["PIP_NO_CACHE_DIR"] = "1"
        return
    users, ours = _pip_cache(environment), os.path.join(run_folder, "pip-cache")
    environment["PIP_CACHE_DIR"] = ours
    for name in _DOWNLOADS:
        with contextlib.suppress(OSError):
            if os.stat(downloads := os.path.join(users, name)).st_uid == os.geteuid():  # not so under sudo
                os.makedirs(ours, exist_ok=True)
                os.symlink(os.path.realpath(downloads), os.path.join(ours, name))


def _pip_cache(environment: MutableMapping[str, str]) -> str:
    base = "~/Library/Caches" if sys.platform == "darwin" else environment.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(environment.get("PIP_CACHE_DIR") or os.path.join(base, "pip"))


def beside_torch(command: list[str]) -> list[str]:
    """An isolated build has neither torchport nor the installed torch, so it could only fail."""
    names = [os.path.basename(word).rstrip("0123456789.") for word in command[:4]]
    if "pip" not in names or not {"install", "wheel"} & set(command[names.index("pip") :]):
        return command
    folder = next(filter(_has_cuda_extension, command), None)
    if not folder and not any(word.startswith(_NO_ISOLATION) for word in command):
        return command
    flags = [_NO_ISOLATION] * bool(folder) + ["--no-cache"] * (names[0] == "uv")
    if flags := [flag for flag in flags if flag not in command]:
        builds = f"{folder} builds" if folder else "it may build"
        say(f"adding {' '.join(flags)}, because {builds} a CUDA extension against the installed torch.")
    end = command.index("--") if "--" in command else len(command)
    return [*command[:end], *flags, *command[end:]]


def _has_cuda_extension(requirement: str) -> bool:
    try:
        with open(os.path.join(requirement.partition("[")[0] or os.devnull, "setup.py"), "rb") as script:
            return b"CUDAExtension" in script.read()
    except (OSError, ValueError):
        return False
