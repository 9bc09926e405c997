"""The version of CUDA that a program is told when another device stands in for CUDA."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from importlib.machinery import PathFinder

WITHOUT_A_CUDA_BUILD = "12.8"


@functools.cache
def cuda_version() -> str:
    """That of the installed builds, because compiled packages refuse to load beside a torch that names another."""
    import torch

    built_for = (_built_for(package) for package in ("torchvision", "torchaudio", "torch"))
    return next(filter(None, built_for), None) or torch.version.cuda or WITHOUT_A_CUDA_BUILD


def _built_for(package: str) -> str | None:
    """ "13.2" for the version "0.29.2+cu132", read without importing the package."""
    spec = PathFinder.find_spec(package)
    if spec is None or spec.origin is None:
        return None
    path = os.path.join(os.path.dirname(spec.origin), "version.py")
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if match := re.search(rb"\+cu(\d\d)(\d)", file.read()):
            return f"{int(match[1])}.{int(match[2])}"
    return None
