"""Serving one op that the device cannot run: by other ops on the device if possible, else on the CPU."""

from __future__ import annotations

import time
from typing import Any

import torch

from torchport.backends.mps.errors import ERRORS, is_error
from torchport.compat.private_names import _DisableAutocast
from torchport.compat.schemas import Op, find_op, signature_of, tensors_in
from torchport.core.runtime import Runtime
from torchport.host.round_trip import store
from torchport.host.run import run_on_host
from torchport.ops.replacements import find_replacement
from torchport.ops.replacements.table import Declined

ON_DEVICE = "other ops on the device"
ON_HOST = "a round trip to the CPU"


class Substitute:
    def __init__(self, runtime: Runtime, op: Op | str, case: str = "") -> None:
        """`case` says in the report which calls are meant, when the device runs the others itself."""
        self._device = runtime.device
        self._op = find_op(op) if isinstance(op, str) else op
        name = signature_of(self._op).name
        what = f"{name} ({case})" if case else name
        self._on_device = runtime.events.substitution(what, ON_DEVICE, "same", "replaced-op")
        self._on_host = runtime.events.substitution(what, ON_HOST, "slower", "round-trip")

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            result = run_replacement(self._op, args, kwargs)
        except Exception as error:
            failure = error
        else:
            if result is NotImplemented:
                return self.on_host(args, kwargs)
            self._on_device.hit()
            return result
        # For wrong arguments this raises torch's own error. If it does not, the replacement has a bug.
        run_on_host(self._op, args, kwargs, self._device)
        raise failure

    def on_host(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # The copy would wait anyway, and the time of earlier ops is not this one's.
        torch.get_device_module(self._device).synchronize()
        start = time.perf_counter()
        result = run_on_host(self._op, args, kwargs, self._device)
        self._on_host.hit_line(time.perf_counter() - start)
        return result


def run_replacement(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Compute `op` by other ops, or return NotImplemented, having changed nothing, to leave the call to the CPU.

    That happens if the replacement declines the call, or the device cannot run one of the other ops.
    """
    if (replacement := find_replacement(op.name())) is None:
        return NotImplemented
    signature = signature_of(op)
    targets = [args[0]] if signature.in_place else [kwargs[name] for name in signature.outs]
    if not replacement.takes_out:
        kwargs = {name: value for name, value in kwargs.items() if name not in signature.outs}
    try:
        with _DisableAutocast():
            result = replacement.function(*args, **kwargs)
    except Declined:
        return NotImplemented
    except (RuntimeError, TypeError) as error:
        may_have_written = signature.written and not targets
        if may_have_written or not (isinstance(error, NotImplementedError) or is_error(error, *ERRORS)):
            raise
        return NotImplemented
    if not targets:
        return result
    values = list(tensors_in(result))
    if any(target.dtype != value.dtype for target, value in zip(targets, values, strict=True)):
        return NotImplemented
    if signature.in_place and targets[0].shape != values[0].shape:
        return NotImplemented
    stored = tuple(map(store, targets, values))
    return stored if len(stored) > 1 else stored[0]
