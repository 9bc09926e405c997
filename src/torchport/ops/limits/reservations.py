"""`_ = torch.empty(huge, device="cuda")`, which only warms CUDA's caching allocator.

One Metal buffer holds less than the working set, so this fails although the tensors that it makes room for would fit.
"""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any

import torch

from torchport.backends.mps.errors import is_error
from torchport.compat.patching import Function
from torchport.core.callers import package_of
from torchport.core.runtime import Runtime

_FACTORIES = ("empty", "zeros", "ones")


def install(runtime: Runtime) -> None:
    runtime.recoverers.insert(0, functools.partial(_skip_if_unused, runtime))  # before it is reworded as CUDA's


def _skip_if_unused(runtime: Runtime, error: Exception, call: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    if getattr(call, "__name__", "") not in _FACTORIES or "out" in kwargs or not is_error(error, "buffer-size"):
        return NotImplemented
    caller: FrameType | None = sys._getframe(1)
    while caller is not None and package_of(caller) == "torchport":
        caller = caller.f_back
    if caller is None or not _drops_result(caller):
        return NotImplemented
    # A program that looks for the free memory in this way must still be refused what is not free.
    wanted = call(*args, **{**kwargs, "device": "meta"})
    if wanted.nbytes > torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory():
        return NotImplemented
    what = "an unused tensor larger than one Metal buffer"
    runtime.events.substitution(what, "no allocation", "same", "skipped-reservation").hit()
    return wanted


def _drops_result(frame: FrameType) -> bool:
    """Whether the value of the call in progress is discarded, deleted at once, or bound to a `_` that nothing reads."""
    import dis

    instructions = list(dis.get_instructions(frame.f_code))
    position = max(index for index, each in enumerate(instructions) if each.offset <= frame.f_lasti)
    position += instructions[position].opname == "PRECALL"  # Python 3.11 may make the call from there
    first, *rest = instructions[position + 1 : position + 3]
    if first.opname not in ("STORE_FAST", "STORE_NAME"):
        return first.opname == "POP_TOP"
    if rest[0].opname in ("DELETE_FAST", "DELETE_NAME") and rest[0].argval == first.argval:
        return True
    return first.argval == "_" and not any(
        "LOAD" in each.opname and "_" in (each.argval if isinstance(each.argval, tuple) else (each.argval,))
        for each in instructions
    )
