"""Pinned memory. mps and the CPU share memory with the host, so a pinned tensor is a host tensor that says it is."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader

from torchport.compat.patching import Function, per_caller, replace, wrap
from torchport.compat.private_names import current, place
from torchport.gpus.locations import ON_HOST, storage_of
from torchport.redirect.context import Redirect

_PINNED = "_torchport_pinned"


def install(redirect: Redirect) -> None:
    if redirect.backend.can_pin:
        return
    in_loader = threading.local()

    def is_pinned(self: torch.Tensor, device: Any = None) -> bool:
        return getattr(storage_of(self), _PINNED, False)

    def pin_memory(self: torch.Tensor, device: Any = None) -> torch.Tensor:
        if self.device.type != "cpu" or redirect.locations.location_of(self) not in (ON_HOST, None):
            raise RuntimeError(f"cannot pin '{self.type()}' only dense CPU tensors can be pinned")
        if is_pinned(self):
            return self
        return _mark(redirect, self if getattr(in_loader, "active", False) else self.clone())

    def starting(initialize: Callable[..., None]) -> Callable[..., None]:
        def start(self: Any, loader: DataLoader[Any]) -> None:
            self._torchport_pins = loader.pin_memory
            initialize(self, _Unpinned(loader) if loader.pin_memory else loader)

        return start

    def pinning(take_next: Callable[[Any], Any]) -> Callable[[Any], Any]:
        pin_batch = current(
            "pin_memory"
        )  # not imported, because placement needs this module and must outlive that name

        def next_batch(self: Any) -> Any:
            batch = take_next(self)
            if not getattr(self, "_torchport_pins", False):
                return batch
            in_loader.active = True  # the batch is the loader's own, so it needs no copy
            try:
                return pin_batch(batch)
            finally:
                in_loader.active = False

        return next_batch

    replace(redirect.ledger, [torch.Tensor], pin_memory=pin_memory)
    if redirect.written_for == "cuda":
        per_caller(redirect.runtime, [torch.Tensor], is_pinned=is_pinned)
        wrap(redirect.ledger, *place("_BaseDataLoaderIter.__init__"), starting)
        wrap(redirect.ledger, *place("_BaseDataLoaderIter.__next__"), pinning)


class _Unpinned:
    """A DataLoader that seems not to ask for pinning, so that torch neither warns nor starts a pinning thread."""

    pin_memory = False

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def make_pinned(redirect: Redirect, factory: Function, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
    return _mark(redirect, factory(*args, **{**kwargs, "pin_memory": False}))


def is_non_blocking(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Of a call of `Tensor.to`, whose first flag this is."""
    return bool(kwargs.get("non_blocking", next((each for each in args if type(each) is bool), False)))


def pin_download(redirect: Redirect, source: torch.Tensor, moved: Any) -> None:
    """On CUDA, a download that does not block arrives in pinned memory."""
    if redirect.backend.can_pin or redirect.written_for != "cuda" or torch.compiler.is_compiling():
        return
    is_on_host = type(moved) is torch.Tensor and redirect.locations.location_of(moved) == ON_HOST
    if is_on_host and moved is not source and redirect.locations.is_on_gpu(source):
        _mark(redirect, moved)


def _mark(redirect: Redirect, tensor: torch.Tensor) -> torch.Tensor:
    redirect.events.substitution("pinned memory", "ordinary host memory", "same", "pinned-memory").hit()
    if (storage := storage_of(tensor)) is not None:
        setattr(storage, _PINNED, True)
    return redirect.locations.mark(tensor, ON_HOST)
