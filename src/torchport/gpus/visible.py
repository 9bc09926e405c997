"""The list of GPUs that the program sees. `kind` is a device type: the one written for, as a rule. Imports no torch.

All of them are the one real device. There are several with `--gpus`, and under torchrun, where each rank names its own.
"""

from __future__ import annotations

import itertools
import os
import threading

from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime


class CurrentGpu(threading.local):
    """What `torch.cuda.set_device` chose. As on CUDA, each thread has its own."""

    index: int | None = None  # None is the process's own GPU


def requested_gpus() -> int | None:
    """The value of `--gpus`."""
    return None if Runtime.active is None else Runtime.active.settings.gpus


def installed_gpus() -> int:
    """How many the machine has, as NVIDIA's tools count: CUDA_VISIBLE_DEVICES hides none from them."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return requested_gpus() or (max(int(ranks), 1) if ranks.isdigit() else 1)


def gpu_count(kind: str = "cuda") -> int:
    if kind != "cuda":
        return 1
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return installed_gpus()
    # CUDA reads the list up to its first bad entry. The numbers are those of the author's machine, so any will do.
    entries = set(itertools.takewhile(lambda entry: entry[:1] not in ("", "-"), map(str.strip, listed.split(","))))
    return min(len(entries), installed_gpus()) if requested_gpus() or not entries else installed_gpus()


def own_gpu_index(kind: str = "cuda") -> int:
    """The GPU that this process's tensors are on, and on which each of its threads starts."""
    rank = os.environ.get("LOCAL_RANK", "")
    return int(rank) if rank.isdigit() and int(rank) < gpu_count(kind) else 0


def check_gpu_index(kind: str, index: int | None) -> None:
    count = gpu_count(kind)
    if count == 0:
        raise not_portable("No CUDA GPUs are available: CUDA_VISIBLE_DEVICES hides them", "Unset that variable.")
    if index is None or index < count:
        return
    if kind != "cuda":
        advice = f"Use {kind}:0."
    elif index < installed_gpus():
        advice = f"CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')} hides the others: list more there."
    else:
        advice = f"Use cuda:0, or pass --gpus {index + 1} to show that many on the one real device."
    raise not_portable(
        f"invalid device ordinal: the program names {kind}:{index}, but sees {count} {kind} device(s)", advice
    )
