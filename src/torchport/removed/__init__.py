"""Names and arguments that torch, torchvision, numpy and setuptools have removed, brought back for older programs."""

from __future__ import annotations

from torchport.removed import attributes
from torchport.removed.records import Process
from torchport.removed.torch_names import TORCH_NAMES


def install(runtime: Process) -> None:
    attributes.install(runtime, TORCH_NAMES)
