"""Serving the real device with the kernels that were registered for CUDA's dispatch keys."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import torch

from torchport.compat.forwarding import forwarding
from torchport.compat.kernel_order import beneath_foremost
from torchport.compat.kernels import Kernels, own_kernel
from torchport.compat.patching import Function
from torchport.compat.private_names import (
    DispatchKey,
    DispatchKeySet,
    _dispatch_has_kernel_for_dispatch_key,
    _ExcludeDispatchKeyGuard,
)
from torchport.compat.program_kernels import PROGRAM_KERNELS
from torchport.compat.schemas import find_op, tensors_in
from torchport.core.callers import package_of
from torchport.redirect.context import Redirect

STAGES = ("", "Sparse", "Autograd", "Autocast")  # a key's name is its stage and then its device


class Registration(NamedTuple):
    key: str
    kernel: Function  # takes the dispatch key set first
    owner: int  # the id of its library


class Borrowing:
    """An op's kernels for the real device are made anew whenever its registrations change."""

    def __init__(self, redirect: Redirect) -> None:
        self._redirect, self._real = redirect, redirect.real.upper()
        self.real_keys = {f"{stage}CUDA": stage + self._real for stage in STAGES}
        self.registrations: dict[str, list[Registration]] = {}  # by op; the newest is last
        self._borrowed: dict[str, Kernels] = {}
        redirect.ledger.defer(self._stop)

    def _stop(self) -> None:
        self.registrations.clear()
        for name in list(self._borrowed):
            self.give_back(name)

    def give_back(self, name: str) -> None:
        if name in self._borrowed:
            PROGRAM_KERNELS.pop(name, None)
            with beneath_foremost():
                self._borrowed.pop(name).close()

    def borrow(self, name: str) -> None:
        self.give_back(name)
        newest = {each.key: each.kernel for each in self.registrations.get(name, ())}
        if newest.keys() & self.real_keys.keys():
            self._borrowed[name] = kernels = Kernels(None)
            with beneath_foremost():
                if name.startswith("aten::") and "CUDA" in newest:
                    newest["CUDA"] = self._replacing(name, newest)
                (self._beside_the_host if self._redirect.backend.is_host else self._on_device)(kernels, name, newest)

    def _replacing(self, name: str, newest: dict[str, Function]) -> Function:
        """Triton's kernels run as aten ops here, so a replacement that launches one would call itself."""
        self._redirect.events.substitution(
            f"the program's kernel for {name}",
            f"used where {self._redirect.real} calls that op, which is not always where cuda does",
            "differs",
            "replaced-kernel",
        ).hit()
        if (present := _present(name, self._real, newest)) is None:
            return newest["CUDA"]
        return _choosing(name, lambda args, kwargs: not _is_in_triton(), newest["CUDA"], present)

    def _on_device(self, kernels: Kernels, name: str, newest: dict[str, Function]) -> None:
        """A custom op's own kernel for the device is the better one. An aten op's is the one being replaced."""
        for key, real_key in self.real_keys.items():
            if key not in newest or real_key in newest or (_has(name, real_key) and not name.startswith("aten::")):
                continue
            kernel = newest[key]
            if key == "AutocastCUDA":
                otherwise = _present(name, real_key, newest) if _has(name, real_key) else None
                kernel = self._casting(name, kernel, otherwise)
            elif key == "AutogradCUDA" and (others := _present(name, "AutogradOther", newest)):
                # The tensors of torch.func reach autograd without their device's key, if that is mps.
                kernels.replace(name, "AutogradOther", self._by_side(name, kernel, others), with_keyset=True)
            elif key == "CUDA":
                PROGRAM_KERNELS[name] = functools.partial(kernel, DispatchKeySet(getattr(DispatchKey, real_key)))
            kernels.replace(name, real_key, kernel, with_keyset=True)

    def _beside_the_host(self, kernels: Kernels, name: str, newest: dict[str, Function]) -> None:
        """One key serves both sides, so each call chooses."""
        for_host = {key: _present(name, real_key, newest) for key, real_key in self.real_keys.items()}
        for key, real_key in self.real_keys.items():
            kernel = newest.get(key)
            if key == "AutogradCUDA" and kernel is None and "CUDA" in newest and _is_composite(name):
                kernel = _present(name, real_key, newest)  # a kernel for the CPU has just hidden the host's composite
            if kernel is None:
                continue
            if key == "AutocastCUDA":
                kernel = self._casting(name, kernel, for_host[key] if _has(name, real_key) else None)
            elif (host_kernel := for_host[key]) is not None:
                kernel = self._by_side(name, kernel, host_kernel)
            kernels.replace(name, real_key, kernel, with_keyset=True)

    def _is_on_gpu(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return any(map(self._redirect.locations.is_on_gpu, tensors_in((args, kwargs))))

    def _by_side(self, name: str, on_gpu: Function, on_host: Function) -> Function:
        return _choosing(name, self._is_on_gpu, on_gpu, on_host)

    def _casting(self, name: str, cast_and_call: Function, otherwise: Function | None) -> Function:
        """The kernel switches CUDA's autocast off before it calls the op again, so the real device's is off too."""
        own_keys = DispatchKeySet(getattr(DispatchKey, f"Autocast{self._real}"))
        group = self._borrowed[name]

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            # A kernel that was put in front of this one still calls it after it has been given back.
            is_on = torch.is_autocast_enabled("cuda") and self._borrowed.get(name) is group
            if otherwise is not None and not is_on:
                return otherwise(keys, *args, **kwargs)
            with _ExcludeDispatchKeyGuard(own_keys):
                if is_on and self._is_on_gpu(args, kwargs):
                    return cast_and_call(keys - own_keys, *args, **kwargs)
                return find_op(name)(*args, **kwargs)

        return kernel


def _choosing(name: str, is_for_first: Callable[[Any, Any], bool], first: Function, second: Function) -> Function:
    forward = forwarding(find_op(name), second)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        return first(keys, *args, **kwargs) if is_for_first(args, kwargs) else forward(keys, args, kwargs)

    return kernel


def _is_in_triton() -> bool:
    """Whether the running op was called for a step of a Triton kernel."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and package_of(frame) in ("torch", "torchport"):
        if frame.f_globals["__name__"].startswith("torchport.kernels.triton."):
            return True
        frame = frame.f_back
    return False


def _has(name: str, key: str) -> bool:
    try:
        return bool(_dispatch_has_kernel_for_dispatch_key(name, key))
    except RuntimeError:  # a kernel may be registered before its op is defined
        return False


def _is_composite(name: str) -> bool:
    return _has(name, "CompositeImplicitAutograd") and not _has(name, "Autograd")


def _present(name: str, key: str, newest: dict[str, Function]) -> Function | None:
    """What a call reaches at this key. A Python kernel is called directly, for the reason given in `own_kernel`."""
    try:
        return newest.get(key) or own_kernel(name, key) or torch.library.get_kernel(name, key).call_boxed
    except RuntimeError:
        return None
