"""Closing the `with` blocks of a graph that stopped halfway. A graph has their entries and exits, but no `finally`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch
from torch.autograd import forward_ad

from torchport.compat.private_names import (
    _saved_tensors_hooks_enable,
    _saved_tensors_hooks_is_enabled,
    current,
    get_dynamic_layer_stack_depth,
    pop_dynamic_layer_stack,
)

_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")


@contextlib.contextmanager
def closing_on_failure(device: torch.device) -> Iterator[None]:
    """Left open, an autocast block would never drop its copies of the weights, and training would go on with those."""
    nesting = torch.autocast_increment_nesting() - 1
    torch.autocast_decrement_nesting()
    on_host = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    kernels = {name: getattr(torch.backends.cuda, f"{name}_sdp_enabled")() for name in _ATTENTION_KERNELS}
    transforms, dual_level = get_dynamic_layer_stack_depth(), current("_current_level")
    has_hooks = _saved_tensors_hooks_is_enabled()
    stream = torch.cuda.current_stream() if device.type == "cuda" else None
    try:
        yield
    except BaseException:
        torch.autocast_increment_nesting()
        while torch.autocast_decrement_nesting() > nesting:
            pass
        if not nesting:
            torch.clear_autocast_cache()
        torch.set_autocast_enabled("cpu", on_host[0])
        torch.set_autocast_dtype("cpu", on_host[1])
        for name, is_enabled in kernels.items():
            getattr(torch.backends.cuda, f"enable_{name}_sdp")(is_enabled)
        for _ in range(get_dynamic_layer_stack_depth() - transforms):
            pop_dynamic_layer_stack()
        while current("_current_level") > dual_level:
            forward_ad.exit_dual_level()
        if has_hooks:
            _saved_tensors_hooks_enable()
        if stream is not None:
            torch.cuda.set_stream(stream)
        raise
