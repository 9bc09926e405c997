"""Autocast on the CPU target, where one set of flags and kernels has to serve both the host and the GPU.

While the GPU's autocast is on, the CPU's flags are the GPU's, and the host's own are kept here.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any

import torch

from torchport.compat.kernels import Kernels, registered
from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import current
from torchport.compat.schemas import Op, find_op, tensors_in
from torchport.gpus.locations import ON_HOST
from torchport.redirect.context import Redirect

Flags = tuple[bool, torch.dtype]

_KEY = "AutocastCPU"
_PROMOTED_ONLY_ON_THE_CPU = ("aten::cat", "aten::stack", "aten::index_copy")


def install(redirect: Redirect) -> None:
    shared = _SharedAutocast(redirect)

    def entering(enter: Function) -> Function:
        def enter_block(block: Any) -> Any:
            host = shared.flags_for_host()
            # Activation checkpointing enters a CPU block with the flags that it saw, which may be the GPU's.
            caller, was_on_for_gpu = sys._getframe(1), shared.is_on_for_gpu()
            module = caller.f_globals.get("__name__")
            is_replay = module == "torch.utils.checkpoint" and was_on_for_gpu
            entered = enter(block)
            # Code that is told the real device says "cpu" when it switches autocast off for a tensor on the GPU.
            pauses_gpu = (
                was_on_for_gpu
                and block.device == "cpu"
                and not torch.is_autocast_enabled("cpu")
                and module != torch.autocast.__module__  # decorators and compiled code, on the program's behalf
                and redirect.runtime.sees_real_device(caller)
            )
            vars(block).setdefault("_torchport_host", []).append((host, pauses_gpu))
            if pauses_gpu:
                shared.switch_gpu(False)
            if block.device == "cpu" and not is_replay:
                host = _flags("cpu")
            shared.settle(host)
            return entered

        return enter_block

    def leaving(leave: Function) -> Function:
        def leave_block(block: Any, *error: Any) -> Any:
            left = leave(block, *error)
            if before := vars(block).get("_torchport_host"):
                host, paused_gpu = before.pop()
                if paused_gpu:
                    shared.switch_gpu(True)
                shared.settle(host)
            return left

        return leave_block

    wrap(redirect.ledger, torch.autocast, "__enter__", entering)
    wrap(redirect.ledger, torch.autocast, "__exit__", leaving)


class _HostFlags(threading.local):
    flags: Flags = (False, torch.bfloat16)


class _SharedAutocast:
    def __init__(self, redirect: Redirect) -> None:
        self._redirect, self.host = redirect, _HostFlags()
        self._set_enabled, self._set_dtype = torch.set_autocast_enabled, torch.set_autocast_dtype
        self._has_kernels, self._installing = False, threading.Lock()

    def flags_for_host(self) -> Flags:
        return self.host.flags if self.is_on_for_gpu() else _flags("cpu")

    def settle(self, host: Flags) -> None:
        """After a block has been entered or left, with what the host's flags should now be."""
        self.host.flags = host
        enabled, dtype = _flags(self._redirect.written_for) if self.is_on_for_gpu() else host
        self._set_enabled("cpu", enabled)
        self._set_dtype("cpu", dtype)
        if enabled and not self._has_kernels and (self.is_on_for_gpu() or self._redirect.placements.count):
            self._add_kernels()

    def switch_gpu(self, enabled: bool) -> None:
        self._set_enabled(self._redirect.written_for, enabled)

    def is_on_for_gpu(self) -> bool:
        return torch.is_autocast_enabled(self._redirect.written_for)

    def _add_kernels(self) -> None:
        with self._installing, self._redirect.runtime.feature("autocast on one side only", required=True):
            if not self._has_kernels:
                kernels = Kernels(self._redirect.ledger)
                for name in (each for each in registered(_KEY) if each.startswith("aten::")):
                    kernels.put_in_front(name, _KEY, functools.partial(self._by_location, name, find_op(name)))
            self._has_kernels = True

    def _by_location(self, name: str, op: Op, autocast: Function) -> Function:
        locations, excluding = self._redirect.locations, current("_ExcludeDispatchKeyGuard")
        keys = current("DispatchKeySet")(getattr(current("DispatchKey"), _KEY))

        def kernel(keyset: object, *args: Any, **kwargs: Any) -> Any:
            found = {locations.location_of(tensor) for tensor in tensors_in(args)}
            if not self.is_on_for_gpu():
                applies = found <= {ON_HOST, None}
            elif found != {ON_HOST}:
                applies = name not in _PROMOTED_ONLY_ON_THE_CPU
            elif applies := self.host.flags[0]:
                return self._in_host_dtype(functools.partial(autocast, keyset, *args, **kwargs))
            if applies:
                return autocast(keyset, *args, **kwargs)
            with excluding(keys):
                result = op(*args, **kwargs)
            return locations.mark(result, ON_HOST) if found == {ON_HOST} else result

        return kernel

    def _in_host_dtype(self, call: Function) -> Any:
        before = torch.get_autocast_dtype("cpu")
        self._set_dtype("cpu", self.host.flags[1])
        try:
            return call()
        finally:
            self._set_dtype("cpu", before)


def _flags(kind: str) -> Flags:
    return torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)
