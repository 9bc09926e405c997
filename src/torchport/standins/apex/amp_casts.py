"""Where `apex.amp` changes dtypes: around a model's forward pass, and around the functions that a program marks."""

from __future__ import annotations

import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from torchport.compat.private_names import _BatchNorm
from torchport.compat.schemas import tensors_in

Function = Callable[..., Any]
_thread = threading.local()


def casts_are_disabled() -> bool:
    return getattr(_thread, "disabled", False)


@contextlib.contextmanager
def disable_casts() -> Iterator[None]:
    before, _thread.disabled = casts_are_disabled(), True
    try:
        with torch.autocast("cuda", enabled=False):
            yield
    finally:
        _thread.disabled = before


def cast(value: Any, dtype: torch.dtype | None, keep_wider: bool = False) -> Any:
    """`value` with its floating-point tensors in `dtype`, through containers of any class."""
    if dtype is None:
        return value
    if isinstance(value, Tensor):
        is_kept = not value.is_floating_point() or (keep_wider and value.dtype.itemsize > dtype.itemsize)
        return value if is_kept else value.to(dtype)
    if isinstance(value, Mapping):
        items = {name: cast(item, dtype, keep_wider) for name, item in value.items()}
        if not isinstance(value, dict):
            return items
        value = copy.copy(value)  # transformers' outputs are dicts that cannot be made from one
        for name, item in items.items():
            value[name] = item
    elif isinstance(value, list | tuple):
        make = getattr(value, "_make", type(value))
        return make([cast(item, dtype, keep_wider) for item in value])
    return value


class CastForward:
    """A module's `forward` between casts. It is an object so that a copy of the module runs the copy's weights."""

    def __init__(self, forward: Function, inputs: Any, outputs: Any, autocast: bool) -> None:
        self.__wrapped__, self._inputs, self._outputs, self._autocast = forward, inputs, outputs, autocast

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        use_autocast = self._autocast and not casts_are_disabled()
        with torch.autocast("cuda", torch.float16) if use_autocast else contextlib.nullcontext():
            result = self.__wrapped__(*cast(args, self._inputs), **cast(kwargs, self._inputs))
        return cast(result, self._outputs or torch.float32, keep_wider=not (self._inputs or self._outputs))


def convert(model: nn.Module, dtype: torch.dtype, keep_batchnorm: bool) -> None:
    """Cast the weights in place. The model's state dict stays float32."""
    for module in model.modules():
        module.register_state_dict_post_hook(_widen_state)
        if not (keep_batchnorm and isinstance(module, _BatchNorm) and module.affine):
            for parameter in module.parameters(recurse=False):
                parameter.data, parameter.grad = cast(parameter.data, dtype), None
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, cast(buffer, dtype))


def _widen_state(module: nn.Module, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    for name, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
        if prefix + name in state:
            state[prefix + name] = cast(state[prefix + name], torch.float32)


def casting(function: Function, dtype: torch.dtype | None, is_active: Callable[[], bool]) -> Function:
    """`function` with its arguments in `dtype`, or in the widest of theirs."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        floats = [each.dtype for each in tensors_in((args, kwargs)) if each.is_floating_point()]
        if not (floats and is_active()) or casts_are_disabled():
            return function(*args, **kwargs)
        chosen = dtype or functools.reduce(torch.promote_types, floats)
        with torch.autocast("cuda", torch.float16, enabled=chosen == torch.float16):
            return function(*cast(args, chosen), **cast(kwargs, chosen))

    return call
