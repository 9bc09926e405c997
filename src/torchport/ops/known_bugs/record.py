"""How to avoid one wrong kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch

from torchport.compat.patching import Function
from torchport.core.events import Grade
from torchport.core.releases import OLDEST_TORCH, Release


class Avoidance(NamedTuple):
    bug: str  # as `verify`, `doctor` and `sim --bug` name it
    ops: str  # overloads, separated by spaces
    replacement: str  # for the summary
    is_met: Callable[..., object]  # takes the op's arguments
    avoid: Function  # takes the device's kernel, and then the op's arguments
    last: Release  # the last release of torch that has the bug, or may have it
    first: Release = OLDEST_TORCH
    # Where the wheels do not show a bug's end, the device is asked, once, when a call first meets the trigger.
    probe: Callable[[Function], bool] | None = None  # takes the kernel; True if it is wrong
    last_certain: Release = (0, 0)  # up to here the probe is not run, since it could corrupt memory
    grade: Grade = "same"


def plain_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
