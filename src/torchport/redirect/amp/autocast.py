"""Autocast and GradScaler.

An autocast block for a device that is stood in for also sets the real device's flags. So every query of the state,
by any name and from eager, compiled or scripted code, is answered by torch itself.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import enable_autocast_block
from torchport.compat.private_names import place
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    mirror = _Mirror(redirect)
    ledger, emulated = redirect.ledger, redirect.names.emulated
    wrap(ledger, torch.autocast, "__enter__", mirror.entering)
    wrap(ledger, torch.autocast, "__exit__", mirror.leaving)
    if redirect.backend.is_host:
        from torchport.redirect.amp import on_cpu

        on_cpu.install(redirect)
    wrap(ledger, torch, "set_autocast_enabled", mirror.setting)
    wrap(ledger, torch, "set_autocast_dtype", mirror.setting)

    def real(device: Any) -> Any:
        return redirect.real if str(device).partition(":")[0] in emulated else device

    def scaling(initialize: Function) -> Function:
        return lambda self, device="cuda", *args, **kwargs: initialize(self, real(device), *args, **kwargs)

    def casting(cast: Function) -> Function:
        def cast_on_device(value: Any, device_type: str, dtype: torch.dtype) -> Any:
            is_elsewhere = (
                device_type in emulated and isinstance(value, torch.Tensor) and not redirect.locations.is_on_gpu(value)
            )
            if is_elsewhere or not isinstance(value, torch.Tensor):  # torch passes each item of a container back here
                return cast(value, device_type, dtype)
            return cast(value, real(device_type), dtype)

        return cast_on_device

    def starting(initialize: Function) -> Function:
        def start(
            self: Any, device_type: str, dtype: Any = None, enabled: bool = True, *args: Any, **kwargs: Any
        ) -> None:
            # torch checks for a CUDA GPU only if the block is enabled, so it is enabled afterwards.
            is_absent = device_type == "cuda" and "cuda" in emulated
            initialize(self, device_type, dtype, enabled and not is_absent, *args, **kwargs)
            if is_absent:
                enable_autocast_block(self, enabled)

        return start

    wrap(ledger, torch.autocast, "__init__", starting)
    wrap(ledger, torch.amp.GradScaler, "__init__", scaling)
    with redirect.runtime.feature(
        "casting the inputs of custom_fwd", required_by=("torch.amp:custom_fwd", "torch.amp.autocast_mode:custom_fwd")
    ):
        wrap(ledger, *place("autocast_mode._cast"), casting)
    with redirect.runtime.feature(
        "casting the inputs of custom ops",
        required_by=("torch.library:register_autocast", "torch.library:CustomOpDef.register_autocast"),
    ):
        for name in ("custom_ops._cast", "library._cast"):
            wrap(ledger, *place(name), casting)


class _Mirror:
    def __init__(self, redirect: Redirect) -> None:
        self._redirect = redirect
        self._set_enabled, self._set_dtype = torch.set_autocast_enabled, torch.set_autocast_dtype
        self._has_policy, self._installing = False, threading.Lock()
        # Device type -> the other types whose flags follow its own.
        self._followers = {kind: {redirect.real, redirect.written_for} - {kind} for kind in redirect.names.emulated}
        if not redirect.backend.is_host:  # activation checkpointing re-enters a block under the real name
            self._followers[redirect.real] = {redirect.written_for} - {redirect.real}

    def _use(self, kind: str) -> None:
        redirect = self._redirect
        if kind not in redirect.names.emulated:
            return
        if not redirect.locations.knows_results:
            redirect.events.substitution(
                f"{kind} autocast",
                "cpu autocast, which also covers results computed on the host",
                "differs",
                "autocast",
            ).hit()
        else:
            redirect.events.substitution(f"{kind} autocast", f"{redirect.real} autocast", "same", "autocast").hit()
        if kind == "cuda" and not self._has_policy:
            with self._installing, redirect.runtime.feature("CUDA's autocast rules", required=True):
                from torchport.redirect.amp import casting_rules

                if not self._has_policy:
                    casting_rules.install(redirect)
                self._has_policy = True

    def entering(self, enter: Function) -> Function:
        def enter_both(block: Any) -> Any:
            entered = enter(block)
            followers = self._followers.get(block.device, ())
            before = [(kind, torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in followers]
            vars(block).setdefault("_torchport_before", []).append(before)
            if enabled := torch.is_autocast_enabled(block.device):
                self._use(block.device)
            for kind in followers:
                self._set_enabled(kind, enabled)
                if enabled:
                    self._set_dtype(kind, block.fast_dtype)
            return entered

        return enter_both

    def leaving(self, leave: Function) -> Function:
        def leave_both(block: Any, *error: Any) -> Any:
            for kind, enabled, dtype in (vars(block).get("_torchport_before") or [[]]).pop():
                self._set_enabled(kind, enabled)
                self._set_dtype(kind, dtype)
            return leave(block, *error)

        return leave_both

    def setting(self, setter: Function) -> Function:
        sees_real_device = self._redirect.runtime.sees_real_device

        def set_both(*args: Any, **kwargs: Any) -> None:
            setter(*args, **kwargs)
            if args and not sees_real_device(sys._getframe(1)):
                named = args[0] if isinstance(args[0], str) else "cuda"
                for kind in self._followers.get(named, ()):
                    self._use(named)
                    self._set_enabled(kind, torch.is_autocast_enabled(named))
                    self._set_dtype(kind, torch.get_autocast_dtype(named))

        return set_both
