"""Calls that compute on tensors' memory without the dispatcher, such as a launch of the program's own kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchport.compat.private_names import _get_dispatch_stack_at, _len_torch_dispatch_stack


def call_opaque(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Make the call. If a CUDA graph is being captured, each replay makes it again, on the same memory.

    The tensors that it reads or writes must be among the arguments, or in lists, tuples or dicts there.
    """
    for depth in range(_len_torch_dispatch_stack()):
        if record := getattr(_get_dispatch_stack_at(depth), "record_opaque", None):
            return record(function, args, kwargs)
    return function(*args, **kwargs)
