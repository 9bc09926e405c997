"""The list of GPUs that the program sees. `kind` is a device type: the one written for, as a rule. Imports no torch.

All of them are the one real device. There are several with `--gpus`, and under torchrun, where each rank names its own.
"""

from __future__ import annotations

import itertools
import os
from typing import NamedTuple

from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime


class FirstUse(NamedTuple):
    """CUDA reads CUDA_VISIBLE_DEVICES as it starts, so a later change is only for the process's children."""

    process: int
    listed: str | None


class Visibility:
    first_use: FirstUse | None = None


def fix_visible_gpus() -> None:
    """Call this when the program uses a GPU."""
    if Runtime.active is not None and (Visibility.first_use is None or Visibility.first_use.process != os.getpid()):
        Runtime.active.ledger.set(Visibility, "first_use", FirstUse(os.getpid(), _listed()))


def _listed() -> str | None:
    fixed = Visibility.first_use
    return fixed.listed if fixed and fixed.process == os.getpid() else os.environ.get("CUDA_VISIBLE_DEVICES")


def _entries(listed: str) -> list[str]:
    """CUDA reads the list up to its first bad entry."""
    good = itertools.takewhile(lambda entry: entry[:1] not in ("", "-"), map(str.strip, listed.split(",")))
    return list(dict.fromkeys(good))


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
    if (listed := _listed()) is None:
        return installed_gpus()
    entries = _entries(listed)  # the numbers are those of the author's machine, so any will do
    return min(len(entries), installed_gpus()) if requested_gpus() or not entries else installed_gpus()


def installed_index(index: int) -> int:
    """The number by which NVIDIA's tools know the GPU that the program calls `cuda:index`."""
    known = {name: each for each in range(installed_gpus()) for name in (str(each), f"GPU-{uuid_of(each)}")}
    entries = _entries(_listed() or "")
    return known[entries[index]] if index < len(entries) and known.keys() >= set(entries) else index


def uuid_of(installed: int) -> str:
    return f"00000000-0000-0000-0000-{installed:012}"


def own_gpu_index(kind: str = "cuda") -> int:
    """The GPU on which each of this process's threads starts."""
    rank = os.environ.get("LOCAL_RANK", "")
    return int(rank) if rank.isdigit() and int(rank) < gpu_count(kind) else 0


def check_gpu_index(kind: str, index: int | None) -> None:
    count = gpu_count(kind)
    if count == 0:
        raise not_portable("No CUDA GPUs are available: CUDA_VISIBLE_DEVICES hides them", "Unset that variable.")
    if index is None or index < count:
        return
    raise not_portable(
        f"invalid device ordinal: the program names {kind}:{index}, but sees {count} {kind} device(s)",
        advice_for(index) if kind == "cuda" else f"Use {kind}:0.",
    )


def advice_for(index: int) -> str:
    """The next step for a program that names a GPU which it does not see."""
    if index < installed_gpus():
        return f"CUDA_VISIBLE_DEVICES={_listed()} hides the others: list more there."
    return f"Use cuda:0, or pass --gpus {index + 1} to show that many on the one real device."
