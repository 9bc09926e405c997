"""Serving one op that the device cannot run: by other ops on the device if possible, else on the CPU."""

from __future__ import annotations

import time
from typing import Any

import torch

from torchport.core.internals.ops import private
from torchport.core.runtime import Runtime
from torchport.ops.host import run_on_host, store
from torchport.ops.replacements import find_replacement
from torchport.ops.schemas import find_op, signature_of, tensors_in

ON_DEVICE = "other ops on the device"
ON_HOST = "a round trip to the CPU"


class Substitute:
    def __init__(self, runtime: Runtime, name: str, case: str = "") -> None:
        """`case` says in the report which calls are meant, when the device runs the others itself."""
        self._device = runtime.device
        self._op = find_op(name)
        self._signature = signature_of(self._op)
        self._replacement = find_replacement(self._op)
        what = f"{self._signature.name} ({case})" if case else self._signature.name
        self._on_device = runtime.events.substitution(what, ON_DEVICE, "same")
        self._on_host = runtime.events.substitution(what, ON_HOST, "slower")

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._replacement is not None and (result := self.on_device(args, kwargs)) is not NotImplemented:
            self._on_device.hit()
            return result
        if self._device.type != "cpu":  # the copy would wait anyway, and earlier ops' time is not this one's
            torch.get_device_module(self._device).synchronize()
        start = time.perf_counter()
        result = run_on_host(self._op, args, kwargs, self._device)
        self._on_host.hit_line(time.perf_counter() - start)
        return result

    def on_device(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The replacement's result, or NotImplemented for a call that it leaves to the CPU.

        Wrong arguments take that way too, so that the user gets PyTorch's own error for them.
        """
        assert self._replacement is not None
        signature = self._signature
        targets = [args[0]] if signature.in_place else [kwargs[name] for name in signature.outs]
        inputs = {name: value for name, value in kwargs.items() if name not in signature.outs}
        with private.without_autocast():
            try:
                result = self._replacement(self._device, args, inputs, targets)
            except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
                if signature.written and not targets:  # it may have changed some arguments already
                    raise
                return NotImplemented
            if result is NotImplemented or not targets:
                return result
            values = list(tensors_in(result))
            if any(target.dtype != value.dtype for target, value in zip(targets, values, strict=True)):
                return NotImplemented
            if signature.in_place and targets[0].shape != values[0].shape:
                return NotImplemented
            stored = tuple(map(store, targets, values))
        return stored if len(stored) > 1 else stored[0]
