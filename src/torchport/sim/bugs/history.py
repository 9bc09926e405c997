"""Kernels whose result depends on earlier calls, mostly through a cache of compiled graphs with too short a key."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from torchport.sim.rules import Call, rule

_MAX_REMEMBERED = 4096


def _remember(call: Call, key: Any, value: Any) -> None:
    if len(call.history) >= _MAX_REMEMBERED:
        call.history.pop(next(iter(call.history)), None)
    call.history[key] = value


@rule("clamp clamp_ clamp.out")
def clamp_tiny_min_cached(call: Call) -> Tensor:
    bounds = {"min": call.min, "max": call.max}
    printed = [bound if bound is None else f"{bound:f}" for bound in bounds.values()]
    key = ("clamp", call.self.dtype, call.self.shape, *printed)
    if not call.self.is_floating_point():
        return call.proceed()
    if key not in call.history:
        _remember(call, key, bounds)
    return call.proceed(**call.history.get(key, bounds))


@rule("_lstm_mps")
def lstm_eval_after_training(call: Call) -> Any:
    key = ("lstm", call.input.dtype, call.input.shape, call.hx[0].shape, call.dropout, call.batch_first)
    if call.train:
        _remember(call, key, True)
    return call.proceed(train=key in call.history)


@rule("copy_ fill_.Scalar fill_.Tensor")
def setitem_spills_macos_14_4(call: Call) -> Tensor:
    element = call.proceed()
    if element.dim() > 0 or not call.is_on_device(element):
        return element
    size, offset = element.untyped_storage().nbytes(), element.storage_offset()
    if size == element.element_size():
        return element
    _remember(call, ("setitem", element.data_ptr(), size), element.item())
    if offset > 0:
        before = element.as_strided([], [], offset - 1)
        # The value is compared because the address may have belonged to another tensor.
        if call.history.get(("setitem", before.data_ptr(), size)) == before.item():
            before.copy_(element)
    return element
