"""`tensor.device` and its kin. The program sees the device it was written for; torch's own modules see the real one."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from torchport.compat.patching import Function, per_caller, wrap
from torchport.compat.private_names import TensorBase
from torchport.redirect.context import Redirect

if TYPE_CHECKING:
    from torchport.gpus.several import SeveralGpus


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates:
        return
    base, ledger, locations = TensorBase, redirect.ledger, redirect.locations
    getter = _device_getter(redirect) if redirect.several is None else _one_of_several(redirect, redirect.several)
    ledger.set(torch.Tensor, "device", property(getter, doc=base.device.__doc__))
    for kind in (redirect.written_for, redirect.real):
        original = getattr(base, f"is_{kind}")
        ledger.set(
            torch.Tensor, f"is_{kind}", property(_flag_getter(redirect, kind, original.__get__), doc=original.__doc__)
        )

    def get_device(tensor: torch.Tensor) -> int:
        return locations.gpu_of(tensor).index if locations.is_on_gpu(tensor) else base.get_device(tensor)

    per_caller(redirect.runtime, [torch.Tensor], get_device=get_device)
    per_caller(redirect.runtime, [torch], get_device=get_device)
    is_cuda = property(lambda packed: redirect.written_for == "cuda" and locations.is_on_gpu(packed.data))
    ledger.set(torch.nn.utils.rnn.PackedSequence, "is_cuda", is_cuda)
    real_text = f"device='{redirect.real}:0'"

    def naming_the_gpu(describe: Function) -> Function:
        def text_of(tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> str:
            text = describe(tensor, *args, **kwargs)
            return text.replace(real_text, f"device='{locations.gpu_of(tensor)}'") if real_text in text else text

        return text_of

    wrap(ledger, torch.Tensor, "__repr__", naming_the_gpu)


def _device_getter(redirect: Redirect) -> Callable[[torch.Tensor], torch.device]:
    original, sees_real_device, caller = TensorBase.device.__get__, redirect.runtime.sees_real_device, sys._getframe
    gpu, counts_as_gpu, real = redirect.locations.gpu, redirect.locations.counts_as_gpu, redirect.names.real
    placed = real if redirect.backend.is_host else torch.device(redirect.real, 0)

    def device(self: torch.Tensor) -> torch.device:
        found = original(self)
        if found == placed:
            return found if sees_real_device(caller(1)) else gpu
        # A `__torch_function__` of the program's may have asked in between.
        return placed if found == gpu and sees_real_device(caller(1)) else found

    def device_on_cpu(self: torch.Tensor) -> torch.device:
        found = original(self)
        if found == gpu or (found == placed and counts_as_gpu(self)):
            return real if sees_real_device(caller(1)) else gpu
        return found

    return device_on_cpu if redirect.backend.is_host else device


def _one_of_several(redirect: Redirect, gpus: SeveralGpus) -> Callable[[torch.Tensor], torch.device]:
    original, sees_real_device, caller = TensorBase.device.__get__, redirect.runtime.sees_real_device, sys._getframe
    names, is_host, placed = redirect.names, redirect.backend.is_host, redirect.names.real_of[0]

    def device(self: torch.Tensor) -> torch.device:
        found = original(self)
        if found not in gpus.devices and not (found == placed and gpus.counts_as_gpu(self)):
            return found
        if not sees_real_device(caller(1)):
            return gpus.gpu_of(self)
        if gpus.are_in_use and (location := gpus.location_of(self)) is not None:
            return names.real_of[location]
        return names.real if is_host else torch.device(placed.type, 0)

    return device


def _flag_getter(
    redirect: Redirect, kind: str, original: Callable[[torch.Tensor], bool]
) -> Callable[[torch.Tensor], bool]:
    sees_real_device, caller = redirect.runtime.sees_real_device, sys._getframe
    is_host, counts_as_gpu = redirect.backend.is_host, redirect.locations.counts_as_gpu
    is_real, is_written_for = getattr(TensorBase, f"is_{redirect.real}").__get__, kind == redirect.written_for
    device_of = TensorBase.device.__get__

    def flag(self: torch.Tensor) -> bool:
        if type(self) is torch.Tensor and not torch.overrides.has_torch_function_unary(self):
            on_real = is_real(self)
        else:  # a handler would call this property again, as another caller
            on_real = device_of(self).type in (redirect.real, redirect.written_for)
        if not on_real:
            return original(self)
        if sees_real_device(caller(1)) or (is_host and not counts_as_gpu(self)):
            return not is_written_for
        return is_written_for

    return flag
