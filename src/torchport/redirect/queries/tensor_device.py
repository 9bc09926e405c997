"""Where a tensor says it lives: the program hears the device it was written for, torch hears the truth."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import wrap
from torchport.compat.private_names import TensorBase
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates:
        return
    base, ledger = TensorBase, redirect.ledger
    ledger.set(torch.Tensor, "device", property(_device_getter(redirect), doc=base.device.__doc__))
    for kind in (redirect.written_for, redirect.real):
        truth = getattr(base, f"is_{kind}")
        ledger.set(torch.Tensor, f"is_{kind}", property(_flag_getter(redirect, kind, truth.__get__), doc=truth.__doc__))
    index = redirect.names.written_for_device().index

    def shown_index(tensor: torch.Tensor) -> int:
        return index if redirect.is_on_device(tensor) else base.get_device(tensor)

    redirect.answer_per_caller([torch.Tensor], "get_device", shown_index)
    redirect.answer_per_caller([torch], "get_device", shown_index)
    is_cuda = property(lambda packed: redirect.written_for == "cuda" and redirect.is_on_device(packed.data))
    ledger.set(torch.nn.utils.rnn.PackedSequence, "is_cuda", is_cuda)
    true_text, shown_text = f"device='{redirect.real}:0'", f"device='{redirect.names.written_for_device()}'"
    wrap(
        ledger,
        torch.Tensor,
        "__repr__",
        lambda text: lambda *args, **kw: text(*args, **kw).replace(true_text, shown_text),
    )


def _device_getter(redirect: Redirect) -> Callable[[Any], torch.device]:
    truth, sees_real_device, caller = TensorBase.device.__get__, redirect.runtime.sees_real_device, sys._getframe
    shown, sides, real = redirect.names.written_for_device(), redirect.sides, redirect.names.real
    placed = real if sides is not None else torch.device(redirect.real, 0)

    def device(self: Any) -> torch.device:
        found = truth(self)
        if found == placed:
            return found if sees_real_device(caller(1)) else shown
        # A `__torch_function__` of the program's may have asked in between.
        return placed if found == shown and sees_real_device(caller(1)) else found

    def device_on_cpu(self: Any) -> torch.device:
        found = truth(self)
        if found == shown or (found == placed and sides is not None and sides.is_on_device(self)):
            return real if sees_real_device(caller(1)) else shown
        return found

    return device if sides is None else device_on_cpu


def _flag_getter(redirect: Redirect, kind: str, truth: Callable[[Any], bool]) -> Callable[[Any], bool]:
    sees_real_device, caller, sides = redirect.runtime.sees_real_device, sys._getframe, redirect.sides
    is_real, is_shown = getattr(TensorBase, f"is_{redirect.real}").__get__, kind == redirect.written_for
    device_of = TensorBase.device.__get__

    def flag(self: Any) -> bool:
        if type(self) is torch.Tensor and not torch.overrides.has_torch_function_unary(self):
            on_real = is_real(self)
        else:  # a handler would call this property again, as another caller
            on_real = device_of(self).type in (redirect.real, redirect.written_for)
        if not on_real:
            return truth(self)
        if sees_real_device(caller(1)) or not (sides is None or sides.is_on_device(self)):
            return not is_shown
        return is_shown

    return flag
