"""CUDA's out-of-memory error, from any op.

mps and the CPU raise a plain RuntimeError, and `except` asks no class whether it matches. Wrapping every op would
slow them all, so the error is recognised as Python constructs it.
"""

from __future__ import annotations

import re
from typing import Any

import torch

from torchport.backends.mps.errors import ERRORS
from torchport.compat.constructors import wrap_direct_calls
from torchport.redirect.context import Redirect

_PREFIX = "CUDA out of memory. The real device said: "  # an error that passes through C++ may keep only its text


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates or redirect.written_for != "cuda":
        return
    # From the start of the text, so that a program's own error which quotes one of these keeps its class.
    pattern = rf"{re.escape(_PREFIX)}|(\[enforce fail at alloc_cpu.*Allocator: )?({ERRORS['out-of-memory'].pattern})"
    match, out_of_memory = re.compile(pattern).match, torch.OutOfMemoryError

    class Rewording(out_of_memory):  # type: ignore[valid-type,misc]
        def __init__(self, said: str) -> None:
            self.__class__, self.args = out_of_memory, (_PREFIX + said.removeprefix(_PREFIX),)

    def construct(cls: type[RuntimeError], /, *args: Any, **kwargs: Any) -> RuntimeError:
        is_refusal = cls is RuntimeError and len(args) == 1 and type(args[0]) is str and match(args[0])
        return Exception.__new__(Rewording if is_refusal else cls, *args, **kwargs)

    wrap_direct_calls(redirect.ledger, RuntimeError, construct)
