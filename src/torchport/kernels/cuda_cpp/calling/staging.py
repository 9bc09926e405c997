"""Host copies of one call's tensors.

Whole storages are copied, so that strides, views and aliases survive. Neither a schema nor `const` says what a
kernel writes, so each is written back, unless it is small and has not changed.
"""

from __future__ import annotations

import contextlib
import ctypes
import warnings
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from torchport.compat.mps_bindings import address
from torchport.compat.private_attributes import base_of, version_of
from torchport.compat.private_names import _set_conj, _set_neg
from torchport.core.errors import not_portable
from torchport.gpus.locations import ON_HOST, Locations, storage_of
from torchport.host import HOST
from torchport.kernels.cuda_cpp.calling.native import calls

# The host storages that an extension has kept from earlier calls, each with a tensor on its device storage.
Kept = weakref.WeakKeyDictionary[UntypedStorage, Tensor]
_SHARED = "_torchport_emulator"  # on a host storage that the program has too, in float64 tensors
_COMPARED_BYTES = 2**16  # up to here, comparing is much quicker than a transfer to the device


class _Argument(NamedTuple):
    original: Tensor
    copy: Tensor
    layout: tuple[object, ...]
    version: int | None
    history: object
    gradient: Tensor | None


class _Copy(NamedTuple):
    device: Tensor  # the bytes of a storage
    host: Tensor
    before: bytes | None


class _Across(torch.autograd.Function):
    """Joins a tensor to its counterpart on the other side, for extensions that use autograd themselves."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, counterpart: list[Tensor]) -> Tensor:
        ctx.device = source.device
        return counterpart[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return gradient.to(ctx.device), None


class Stage:
    """On the CPU target nothing is copied; nor is a float64 tensor, whose memory is the host's already."""

    def __init__(self, locations: Locations, device: torch.device, kept: Kept, copies_gradients: bool) -> None:
        self._locations, self._device, self._kept, self._native = locations, device, kept, calls()
        self._arguments: dict[int, _Argument] = {}  # by the original's id
        self._copies: dict[UntypedStorage, _Copy] = {}  # by the storage that the program has
        self._anchors: dict[UntypedStorage, Tensor] = {}  # the other way, as some tensor on that storage
        self._emulator: Any = None  # of float64; see ops/dtypes/float64/tensor.py
        self._lent = contextlib.ExitStack()
        self._results: list[tuple[Tensor, Tensor]] = []  # each with what the program gets for it
        self._copies_gradients = copies_gradients
        self.location = locations.index
        self.uses_gpu = False
        for host, anchor in list(kept.items()):
            self._copy_down(anchor, host)

    def down(self, tensor: Tensor) -> Tensor:
        if id(tensor) in self._arguments:
            return self._arguments[id(tensor)].copy
        on_gpu, storage = self._locations.is_on_gpu(tensor), storage_of(tensor)
        if wraps_tensors(tensor) or (on_gpu and storage is None):
            raise not_portable(
                f"a CUDA extension is given a {type(tensor).__name__} that has no dense memory of its own",
                "Pass it an ordinary dense tensor, outside vmap and other transforms.",
            )
        if on_gpu and not self.uses_gpu:
            location = self._locations.location_of(tensor)
            self.uses_gpu, self.location = True, self.location if location is None else location
        if storage is None or self._device == HOST or not on_gpu:
            if storage is not None and tensor.device == HOST:
                self._native.calls_place(address(storage), on_gpu)
            return tensor
        copy = _joined(tensor, self._on_host(tensor, storage))
        if (gradient := self._gradient_of(tensor)) is not None:
            copy.grad = gradient = self.down(gradient)
        self._arguments[id(tensor)] = _Argument(tensor, copy, _layout(copy), _version(copy), copy.grad_fn, gradient)
        return copy

    def _on_host(self, tensor: Any, storage: UntypedStorage) -> Tensor:
        if hasattr(tensor, "torchport_host"):
            self._native.calls_place(address(storage), True)
            self._emulator = tensor.torchport_emulator
            setattr(storage, _SHARED, self._emulator)
            self._lent.enter_context(tensor.torchport_in_step())
            return tensor.torchport_host.data
        if storage not in self._copies:
            self._copy_down(tensor.detach(), None)
        return _like(tensor, self._copies[storage].host.untyped_storage())

    def address_down(self, number: int) -> int:
        """A number that the program got from `data_ptr()` carries its tensor; see pointers.py."""
        if (pointer := getattr(number, "pointer", None)) is None or pointer.tensor.device == HOST:
            return number
        return int(self.down(pointer.tensor).data_ptr() + pointer.offset)

    def _gradient_of(self, tensor: Tensor) -> Tensor | None:
        if not self._copies_gradients:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that it is no leaf
            return tensor.grad

    def _copy_down(self, anchor: Tensor, host: UntypedStorage | None) -> None:
        size = (storage := anchor.untyped_storage()).nbytes()
        if host is None or host.nbytes() != size:
            host = _resized(host, size)
            self._native.calls_prepare_copy(address(host))
        copied = tensor_on(host).copy_(source := tensor_on(storage))
        self._copies[storage], self._anchors[host] = _Copy(source, copied, _small_contents(host)), anchor

    def write_back(self) -> None:
        for source, copied, before in self._copies.values():
            host = copied.untyped_storage()
            if before is None or before != _small_contents(host):
                source.resize_(host.nbytes()).copy_(tensor_on(host))
        self._lent.close()
        for original, copy, layout, version, history, gradient in self._arguments.values():
            if (new := self._gradient_of(copy)) is not gradient:
                original.grad = None if new is None else self._on_device(new.detach())
            if _layout(copy) != layout:  # resize_, set_ or the like
                original.data = self._on_device(copy.detach())
            if copy.grad_fn is not history:
                original.copy_(_joined(copy, self._on_device(copy.detach()).clone()))
            elif _version(copy) != version and not original.is_inference():
                torch.autograd.graph.increment_version(original)

    def up(self, result: Tensor) -> Tensor:
        if result.layout != torch.strided:  # the mark is on its values
            values = result.coalesce().values() if result.is_sparse else result.values()
            return result.to(self._device) if self._is_on_gpu(values) else result
        if (argument := next((each for each in self._arguments.values() if each.copy is result), None)) is not None:
            return argument.original
        if result.device != HOST:
            return result
        if not self._is_on_gpu(result):
            return self._locations.mark(result, ON_HOST)
        moved = result if self._device == HOST else _joined(result, self._on_device(result.detach()))
        self._results.append((result, moved))
        return self._locations.mark(moved, self.location)

    def counterpart_of(self, tensor: Tensor) -> Tensor | None:
        """The program's own tensor for an argument or a result, or for another view of what that is a view of."""
        pairs = [*((each.copy, each.original) for each in self._arguments.values()), *self._results]
        return next((theirs for ours, theirs in pairs if base_of(ours) is base_of(tensor)), None)

    def at_home(self, tensor: Tensor) -> Tensor:
        """On the device's memory if `tensor` is on a copy of that, and otherwise as it is."""
        return self._on_device(tensor) if storage_of(tensor) in self._anchors else tensor

    def _is_on_gpu(self, tensor: Tensor) -> bool:
        return bool(self._native.calls_is_on_gpu(address(tensor.untyped_storage())))

    def _on_device(self, tensor: Tensor) -> Tensor:
        if (host := tensor.untyped_storage()) not in self._anchors:
            if (emulator := getattr(host, _SHARED, None) or self._emulator_of(tensor.dtype)) is not None:
                setattr(host, _SHARED, emulator)
                return emulator.make_backed(tensor.data)
            self._anchors[host] = tensor_on(host, tensor.dtype).to(self._device)
        if (anchor := self._anchors[host]).dtype != tensor.dtype:
            anchor = anchor.as_strided((host.nbytes() // anchor.itemsize,), (1,), 0)
            anchor = anchor[: host.nbytes() // tensor.itemsize * tensor.itemsize // anchor.itemsize].view(tensor.dtype)
        # `.data` makes it no view for autograd.
        return _with_bits_of(tensor, anchor.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).data)

    def _emulator_of(self, dtype: torch.dtype) -> Any:
        if dtype not in (torch.float64, torch.complex128):
            return None
        return self._emulator or getattr(
            torch.empty(0, dtype=dtype, device=HOST).to(self._device), "torchport_emulator", None
        )

    def finish(self) -> None:
        """A copy that outlives the call is one that the extension holds, and later calls keep it up to date."""
        self._kept.update(self._anchors)


def wraps_tensors(tensor: Tensor) -> bool:
    """As a fake or a distributed tensor does. A float64 tensor is a subclass too, but has a real storage."""
    takes_ops = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return takes_ops and type(tensor).untyped_storage is Tensor.untyped_storage


def tensor_on(storage: UntypedStorage, dtype: torch.dtype = torch.uint8) -> Tensor:
    """All of it, in one dimension."""
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


def _resized(storage: UntypedStorage | None, size: int) -> UntypedStorage:
    empty = torch.empty(0, dtype=torch.uint8, device=HOST) if storage is None else tensor_on(storage)
    (storage := empty.untyped_storage()).resize_(size)
    return storage


def _small_contents(host: UntypedStorage) -> bytes | None:
    return ctypes.string_at(host.data_ptr(), size) if (size := host.nbytes()) <= _COMPARED_BYTES else None


def _like(model: Tensor, host: UntypedStorage) -> Tensor:
    made = torch.empty(0, dtype=model.dtype, device=HOST)
    return _with_bits_of(model, made.set_(host, model.storage_offset(), model.shape, model.stride()))


def _with_bits_of(model: Tensor, made: Tensor) -> Tensor:
    if model.is_conj() != made.is_conj():
        _set_conj(made, model.is_conj())
    if model.is_neg() != made.is_neg():
        _set_neg(made, model.is_neg())
    return made


def _joined(source: Tensor, counterpart: Tensor) -> Tensor:
    if source.requires_grad and torch.is_grad_enabled():
        return _Across.apply(source, [counterpart])
    return counterpart.requires_grad_() if source.requires_grad else counterpart


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), address(tensor.untyped_storage())


def _version(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else version_of(tensor)
