"""Storages: making and moving them by device name, and where they say they are."""

from __future__ import annotations

import sys
from typing import Any

import torch

from torchport.compat.patching import Function, replace, wrap
from torchport.gpus.locations import ON_HOST
from torchport.redirect.context import Redirect
from torchport.redirect.placement import storage_resize


def install(redirect: Redirect) -> None:
    names, locations, ledger, Storage = redirect.names, redirect.locations, redirect.ledger, torch.UntypedStorage
    new = Storage.__new__

    def construct(cls: type, *args: Any, **kwargs: Any) -> Any:
        if (real := names[kwargs.get("device")]) is None:
            is_on_host = not kwargs  # torch's own code passes a device, which may stand for a GPU
            return locations.mark(new(cls, *args, **kwargs), ON_HOST if is_on_host else None)
        return locations.mark(new(cls, *args, **{**kwargs, "device": real}), locations.index)

    def moving(to: Function) -> Function:
        def move(self: torch.UntypedStorage, *, device: Any, non_blocking: bool = False) -> Any:
            if names[device] is None:
                return to(self, device=device, non_blocking=non_blocking)
            is_there = self.device.type == redirect.real and locations.location_of(self) == locations.index
            return self if is_there else upload(redirect, self)

        return move

    def cuda(self: torch.UntypedStorage, device: Any = None, non_blocking: bool = False) -> Any:
        return self.to(device=f"cuda:{names.index_of(device)}")  # type: ignore[arg-type]

    ledger.set(Storage, "__new__", staticmethod(construct))
    wrap(ledger, Storage, "to", moving)
    if redirect.emulates_cuda:
        replace(ledger, [Storage], cuda=cuda)
    if redirect.backend.is_host:
        wrap(ledger, Storage, "clone", locations.keeping_location)
    if not redirect.runtime.translates:
        return
    if not redirect.backend.deepcopy_keeps_views:
        wrap(ledger, torch.Tensor, "__deepcopy__", _keeping_views)
    if not redirect.backend.can_resize_storages:
        with redirect.runtime.feature("resizing storages"):
            storage_resize.install(redirect)
    for name in ("UntypedStorage", "TypedStorage"):
        with redirect.runtime.feature(f"showing torch.{name} on the written-for device"):
            _answer_device(redirect, getattr(torch, name))


def _keeping_views(deepcopy: Function) -> Function:
    """On CUDA, tensors that share memory still do after a deep copy. On mps torch clones each apart."""

    def copy_with_storage(self: torch.Tensor, memo: dict[Any, Any]) -> torch.Tensor:
        copy = deepcopy(self, memo)
        if type(self) is not torch.Tensor or not self.is_mps or self.layout != torch.strided or not self.numel():
            return copy
        storage, copies = self.untyped_storage(), memo.setdefault("torchport", {})
        if storage.data_ptr() not in copies and copy.stride() == self.stride() and self.nbytes == storage.nbytes():
            copies[storage.data_ptr()] = copy.untyped_storage()
        elif not (self.is_conj() or self.is_neg()):
            if storage.data_ptr() not in copies:
                copies[storage.data_ptr()] = storage.clone()
            with torch.no_grad():
                copy.set_(copies[storage.data_ptr()], self.storage_offset(), self.shape, self.stride())  # type: ignore[call-overload]
        return copy

    return copy_with_storage


def upload(redirect: Redirect, storage: torch.UntypedStorage) -> torch.UntypedStorage:
    return torch.UntypedStorage(storage.nbytes(), device=min(redirect.names.emulated)).copy_(storage)


def _answer_device(redirect: Redirect, owner: Any) -> None:
    true_device, sees_real_device = owner.device.__get__, redirect.runtime.sees_real_device

    def device_for(caller: Any, storage: Any) -> torch.device:
        found = true_device(storage)
        if found.type != redirect.real or sees_real_device(caller):
            return found
        untyped = storage if isinstance(storage, torch.UntypedStorage) else storage.untyped()
        return redirect.locations.gpu_of(untyped) if redirect.locations.counts_as_gpu(untyped) else found

    redirect.ledger.set(owner, "device", property(lambda self: device_for(sys._getframe(1), self)))
    redirect.ledger.set(owner, "is_cuda", property(lambda self: device_for(sys._getframe(1), self).type == "cuda"))
