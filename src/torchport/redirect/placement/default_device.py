"""A default device that wraps only the factories. torch's own is a mode, which slows every op and misses threads."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import torch_default_device
from torchport.core.callers import package_of
from torchport.core.ledger import Ledger
from torchport.redirect.api_patches import api_patches
from torchport.redirect.placement import samplers
from torchport.redirect.placement.factories import find_factories


class _Choice:
    def __init__(self, device: torch.device, warn: bool, for_legacy_constructor: bool = False) -> None:
        self.device, self.warn, self.for_legacy_constructor = device, warn, for_legacy_constructor
        self.torch_default = torch_default_device()
        self.process = os.getpid()


class DefaultDevice:
    """A thread's own innermost block counts first, then the newest open block of any thread, then the global choice."""

    def __init__(self) -> None:
        self._global: _Choice | None = None
        self._blocks: list[_Choice] = []
        self._thread = threading.local()
        self._shared: _Choice | None = None

    def set(self, device: torch.device | None, *, warn: bool = False, as_tensor_type: bool = False) -> None:
        with api_patches.lock:
            self._global = None if device is None else _Choice(device, warn, as_tensor_type)
            self._refresh()

    def forget_tensor_type(self) -> None:
        if self._global is not None and self._global.for_legacy_constructor:
            self.set(None)

    @contextlib.contextmanager
    def block(self, device: torch.device, *, warn: bool) -> Iterator[torch.device]:
        choice, outer = _Choice(device, warn), getattr(self._thread, "choice", None)
        with api_patches.lock:
            self._blocks.append(choice)
            self._refresh()
        self._thread.choice = choice
        try:
            yield device
        finally:
            self._thread.choice = outer
            with api_patches.lock:
                self._blocks.remove(choice)
                self._refresh()

    def _refresh(self) -> None:
        self._shared = self._blocks[-1] if self._blocks else self._global
        if self._shared is None:
            api_patches.remove("default device")
        else:
            api_patches.add("default device", self._install)
        if self._global is not None and self._global.for_legacy_constructor:
            api_patches.add("default type", lambda ledger: wrap(ledger, torch.Tensor, "__new__", self._constructing))
        else:
            api_patches.remove("default type")

    def _choice(self) -> _Choice | None:
        choice = getattr(self._thread, "choice", None) or self._shared
        if choice is None or torch.compiler.is_dynamo_compiling():
            return choice
        if (torchs := torch_default_device()) is not None and torchs is not choice.torch_default:
            return None  # a later `with torch.device(...)` wins
        if choice.process != os.getpid() and torch.utils.data.get_worker_info() is not None:
            return None  # a DataLoader's worker can neither start the device nor send its tensors
        return choice

    def _install(self, ledger: Ledger) -> None:
        for factory in find_factories():
            if not factory.follows_input and factory.name != "from_file":
                wrap(ledger, factory.owner, factory.name, self._defaulting)
        wrap(ledger, torch, "get_default_device", self._reporting)
        wrap(ledger, torch, "normal", self._defaulting_normal)
        samplers.keep_on_host(ledger)

    def _defaulting(self, original: Function) -> Function:
        def factory(*args: Any, **kwargs: Any) -> Any:
            if (choice := self._choice()) is not None:
                if (named := kwargs.get("device")) is None:
                    if kwargs.get("out") is None and not kwargs.get("pin_memory"):
                        kwargs["device"] = choice.device
                elif choice.warn:
                    _warn_if_overridden(choice, named)
            return original(*args, **kwargs)

        return factory

    def _defaulting_normal(self, original: Function) -> Function:
        defaulting = self._defaulting(original)

        def normal(*args: Any, **kwargs: Any) -> Any:
            has_tensor = any(isinstance(value, torch.Tensor) for value in (*args, *kwargs.values()))
            return (original if has_tensor else defaulting)(*args, **kwargs)

        return normal

    def _reporting(self, original: Function) -> Function:
        def get_default_device() -> torch.device:
            if (choice := self._choice()) is None:
                return original()
            device = choice.device
            return (
                device if device.index is not None or device.type in ("cpu", "meta") else torch.device(device.type, 0)
            )

        return get_default_device

    def _constructing(self, new: Function) -> Function:
        """`torch.Tensor(...)` follows the default tensor type, though not the default device."""

        def construct(cls: type, *args: Any, **kwargs: Any) -> Any:
            made, choice = new(cls, *args, **kwargs), self._choice()
            if choice is None or cls is not torch.Tensor or "device" in kwargs:
                return made
            return made if args and isinstance(args[0], torch.Tensor) else made.to(choice.device)

        return construct


def _warn_if_overridden(choice: _Choice, named: Any) -> None:
    is_other = isinstance(named, str | torch.device) and torch.device(named).type != choice.device.type
    if is_other and package_of(sys._getframe(2)) != "torchport":
        choice.warn = False
        warnings.warn(f"torchport: device={named!r} overrides the default device, {choice.device}.", stacklevel=3)


default_device = DefaultDevice()  # one for the process, like the factories that it wraps
