"""The text in a host build that says which torch and which torchport it was built for."""

from __future__ import annotations

import mmap
import re

import torch

from torchport.core.host_builds import STAMP_START

FORMAT_VERSION = 1  # of the stamp, and of what native/torchport_torch/sides.h shares with native/calls.cpp
_STAMP = re.compile(re.escape(STAMP_START.encode()) + rb"[ -~]{1,200}(?=\0)")


def current() -> str:
    from torchport.kernels.cuda_cpp.engine import ABI_VERSION  # `read` is also called in programs without CUDA code

    return f"{STAMP_START}torch {torch.__version__}, format {FORMAT_VERSION}.{ABI_VERSION}"


def read(path: str) -> str | None:
    """None for any other file."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            start = data.find(STAMP_START.encode())
            found = _STAMP.match(data[start : start + 300]) if start >= 0 else None
    except (OSError, ValueError):
        return None
    return found[0].decode() if found else None


def check(path: str, stamp: str) -> None:
    """An ImportError, as for any extension that does not fit its torch, so that a program's own handler takes it."""
    if stamp != current():
        built_for, present = (each.removeprefix(STAMP_START) for each in (stamp, current()))
        raise ImportError(
            f"torchport: the CUDA extension {path} was built for {built_for}, and this is {present}. "
            "Build it again with `torchport install FOLDER`.",
            path=path,
        )
