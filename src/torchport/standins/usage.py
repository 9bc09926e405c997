"""Counting the uses of stand-ins for the closing summary."""

import torch

from torchport.core.events import Grade
from torchport.core.runtime import Runtime


def count(what: str, replacement: str, grade: Grade = "slower") -> None:
    # A counter that compiled code read would recompile it on every call.
    if not torch.compiler.is_compiling() and Runtime.active is not None:
        Runtime.active.events.substitution(what, replacement, grade, "stand-in").hit()
