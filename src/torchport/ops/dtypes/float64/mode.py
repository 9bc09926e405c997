"""The dispatch mode that stands in for the device's missing kernels during one call."""

from __future__ import annotations

from typing import Any

from torchport.compat.patching import Function
from torchport.compat.private_attributes import is_infrastructure, never_compile, plain_mode_base
from torchport.compat.private_names import (
    _get_dispatch_stack_at,
    _len_torch_dispatch_stack,
    _pop_torch_dispatch_stack,
    _push_on_torch_dispatch_stack,
)


class Mode(plain_mode_base()):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, dispatch: Function, beneath_others: bool) -> None:
        super().__init__()
        self._dispatch, self._beneath_others = dispatch, beneath_others

    @never_compile
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._dispatch(op, types, args, kwargs or {})

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call `function` with the mode on. `with mode:` would set process-wide flags, which threads leave wrong."""
        if any(_get_dispatch_stack_at(depth) is self for depth in range(_len_torch_dispatch_stack())):
            return function(*args, **kwargs)
        _push([self, *_pop_all()] if self._beneath_others else [self])
        try:
            return function(*args, **kwargs)
        finally:
            _push([mode for mode in _pop_all() if mode is not self])


def _pop_all() -> list[Any]:
    modes: list[Any] = []
    while (depth := _len_torch_dispatch_stack()) and not is_infrastructure(_get_dispatch_stack_at(depth - 1)):
        modes.insert(0, _pop_torch_dispatch_stack(None))
    return modes


def _push(modes: list[Any]) -> None:
    for mode in modes:
        _push_on_torch_dispatch_stack(mode)
