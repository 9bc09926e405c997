"""The list of GPUs that the program sees. `kind` is a device type: the one written for, as a rule. Imports no torch.

All of them are the one real device. There are several only under torchrun, where each rank names its own.
"""

from __future__ import annotations

import os
import threading

from torchport.core.errors import not_portable


class CurrentGpu(threading.local):
    """What `torch.cuda.set_device` chose. As on CUDA, each thread has its own."""

    index: int | None = None  # None is the process's own GPU


def gpu_count(kind: str = "cuda") -> int:
    if kind != "cuda":
        return 1
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()[:1] in ("", "-"):
        return 0
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(int(ranks), 1) if ranks.isdigit() else 1


def own_gpu_index(kind: str = "cuda") -> int:
    """The GPU that this process's tensors are on, and on which each of its threads starts."""
    rank = os.environ.get("LOCAL_RANK", "")
    return int(rank) if rank.isdigit() and int(rank) < gpu_count(kind) else 0


def check_gpu_index(kind: str, index: int | None) -> None:
    count = gpu_count(kind)
    if count == 0:
        raise not_portable("No CUDA GPUs are available: CUDA_VISIBLE_DEVICES hides them", "Unset that variable.")
    if index is not None and index >= count:
        raise not_portable(
            f"invalid device ordinal: the program names {kind}:{index}, but sees {count} {kind} device(s)",
            f"Use {kind}:0, or start one process for each device with torchrun.",
        )
