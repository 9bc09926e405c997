"""Where a tensor says it lives: the program hears the device it was written for, torch hears the truth."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from torchport.core.internals.redirect import private
from torchport.core.wrapping import wrap
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates:
        return
    base, ledger = private.TensorBase, redirect.ledger
    ledger.set(torch.Tensor, "device", property(_device_getter(redirect), doc=base.device.__doc__))
    for kind in (redirect.shown, redirect.real):
        truth = getattr(base, f"is_{kind}")
        ledger.set(torch.Tensor, f"is_{kind}", property(_flag_getter(redirect, kind, truth.__get__), doc=truth.__doc__))
    index = redirect.names.shown().index

    def shown_index(tensor: torch.Tensor) -> int:
        return index if redirect.is_on_device(tensor) else base.get_device(tensor)

    redirect.answer_per_caller([torch.Tensor], "get_device", shown_index)
    redirect.answer_per_caller([torch], "get_device", shown_index)
    is_cuda = property(lambda packed: redirect.shown == "cuda" and redirect.is_on_device(packed.data))
    ledger.set(torch.nn.utils.rnn.PackedSequence, "is_cuda", is_cuda)
    true_text, shown_text = f"device='{redirect.real}:0'", f"device='{redirect.names.shown()}'"
    wrap(
        ledger,
        torch.Tensor,
        "__repr__",
        lambda text: lambda *args, **kw: text(*args, **kw).replace(true_text, shown_text),
    )


def _device_getter(redirect: Redirect) -> Callable[[Any], torch.device]:
    truth, hears_truth, caller = private.TensorBase.device.__get__, redirect.runtime.hears_truth, sys._getframe
    shown, sides, real = redirect.names.shown(), redirect.sides, redirect.names.real
    placed = real if sides is not None else torch.device(redirect.real, 0)

    def device(self: Any) -> torch.device:
        found = truth(self)
        if found == placed:
            return found if hears_truth(caller(1)) else shown
        # A `__torch_function__` of the program's may have asked in between.
        return placed if found == shown and hears_truth(caller(1)) else found

    def device_on_cpu(self: Any) -> torch.device:
        found = truth(self)
        if found == shown or (found == placed and sides is not None and sides.is_on_device(self)):
            return real if hears_truth(caller(1)) else shown
        return found

    return device if sides is None else device_on_cpu


def _flag_getter(redirect: Redirect, kind: str, truth: Callable[[Any], bool]) -> Callable[[Any], bool]:
    hears_truth, caller, sides = redirect.runtime.hears_truth, sys._getframe, redirect.sides
    is_real, is_shown = getattr(private.TensorBase, f"is_{redirect.real}").__get__, kind == redirect.shown
    device_of = private.TensorBase.device.__get__

    def flag(self: Any) -> bool:
        if type(self) is torch.Tensor and not torch.overrides.has_torch_function_unary(self):
            on_real = is_real(self)
        else:  # a handler would call this property again, as another caller
            on_real = device_of(self).type in (redirect.real, redirect.shown)
        if not on_real:
            return truth(self)
        if hears_truth(caller(1)) or not (sides is None or sides.is_on_device(self)):
            return not is_shown
        return is_shown

    return flag
