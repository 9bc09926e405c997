"""Factories, `.to` and `.cuda`: whoever names a device that is being stood in for gets the real one."""

from __future__ import annotations

import functools
from typing import Any

import torch

from torchport.backends.mps.errors import is_error
from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import place
from torchport.gpus.locations import MarkedLocations
from torchport.redirect.context import Redirect
from torchport.redirect.copies import methods
from torchport.redirect.copies.staging import NOT_TENSORS
from torchport.redirect.placement import pinned
from torchport.redirect.placement.factories import find_factories

_NOTHING = object()
_DTYPE = torch.dtype
_DOUBLES = (torch.float64, torch.complex128, float, complex)
_PYTHON_DATA = frozenset((list, tuple, int, float, bool))
# The factories that convert a tensor that they are given, and its position.
_DATA_AT = {"tensor": 0, "as_tensor": 0, "asarray": 0, "new_tensor": 1, "sparse_coo_tensor": 1} | {
    f"sparse_{layout}_tensor": 2 for layout in ("csr", "csc", "bsr", "bsc", "compressed")
}


def install(redirect: Redirect) -> None:
    if isinstance(redirect.locations, MarkedLocations):
        from torchport.redirect.placement import on_cpu

        on_cpu.install(redirect, redirect.locations)
    else:
        for factory in find_factories():
            wrap(redirect.ledger, factory.owner, factory.name, functools.partial(_placing_factory, redirect))
        wrap(redirect.ledger, torch.Tensor, "to", functools.partial(_placing_to, redirect))
    if redirect.staging is not None and redirect.copy_kernel is not None:
        methods.install(redirect.runtime, redirect.staging)
        with redirect.runtime.feature("copies by torch.ops, compiled code and extensions"):
            redirect.copy_kernel.install()
    if redirect.emulates_cuda:
        wrap(redirect.ledger, torch.Tensor, "cuda", functools.partial(_placing_cuda, redirect))
    wrap(redirect.ledger, *place("_parse_to"), functools.partial(_parsing_to, redirect))
    if redirect.runtime.translates and redirect.written_for == "cuda":
        redirect.runtime.recoverers.append(_as_cuda_out_of_memory)


def _placing_factory(redirect: Redirect, original: Function) -> Function:
    names, recover, placed = redirect.names, redirect.runtime.recover, redirect.placements
    watchers = redirect.runtime.dtype_watchers
    cannot_pin, data_at = not redirect.backend.can_pin, _DATA_AT.get(original.__name__, 0)
    staging = redirect.staging if original.__name__ in _DATA_AT else None
    is_method = staging is not None and original.__name__ == "new_tensor"  # it converts even without options

    def factory(*args: Any, **kwargs: Any) -> Any:
        try:
            if kwargs or is_method:
                if (real := names[kwargs.get("device")]) is not None:
                    kwargs["device"] = real
                    if placed.count:
                        placed.count += 1
                    else:
                        placed.hit()
                elif cannot_pin and kwargs.get("pin_memory"):
                    return pinned.make_pinned(redirect, original, args, kwargs)
                if staging is not None and not (len(args) > data_at and type(args[data_at]) in _PYTHON_DATA):
                    args = staging.for_factory(args, kwargs, data_at, is_method)
                if real is None and kwargs.get("dtype") in _DOUBLES:
                    return _watched(watchers, original(*args, **kwargs))
            return original(*args, **kwargs)
        except Exception as error:
            if (result := recover(error, original, args, kwargs)) is NotImplemented:
                raise
            return result

    return factory


def _watched(watchers: dict[torch.dtype, Any], made: Any) -> Any:
    if type(made) is torch.Tensor and made.dtype in watchers:
        watchers[made.dtype](made)
    return made


def _placing_to(redirect: Redirect, original: Function) -> Function:
    names, recover, placed = redirect.names, redirect.runtime.recover, redirect.placements
    plain, watchers, staging = torch.Tensor, redirect.runtime.dtype_watchers, redirect.staging

    def to(self: torch.Tensor, first: Any = _NOTHING, /, *rest: Any, **kwargs: Any) -> Any:
        args = None
        try:
            if rest or kwargs or first is _NOTHING:
                where = kwargs.get("device") if first is _NOTHING else first
                if (real := names[where]) is not None:
                    if placed.count:
                        placed.count += 1
                    else:
                        placed.hit()
                    where = real
                    if first is _NOTHING:
                        kwargs["device"] = real
                source, args = self, rest if first is _NOTHING else (where, *rest)
                pins = real is None and (kwargs or rest) and pinned.is_non_blocking(args, kwargs)
                if staging is not None and (type(where) is not _DTYPE if where is not None else "tensor" in kwargs):
                    self, args = staging.for_to(self, where, args, kwargs)
                moved = original(self, *args, **kwargs)
                if pins:
                    pinned.pin_download(redirect, source, moved)
            else:  # the common call, with nothing to build
                if (real := names[first]) is not None:
                    if placed.count:
                        placed.count += 1
                    else:
                        placed.hit()
                    first = real
                elif type(first) not in NOT_TENSORS and staging is not None:
                    self = staging.for_conversion(self, first, None)
                moved = original(self, first)
            if type(moved) is plain and moved.dtype in watchers:
                watchers[moved.dtype](moved)
            return moved
        except Exception as error:
            args = (first,) if args is None else args
            if (result := recover(error, original, (self, *args), kwargs)) is NotImplemented:
                raise
            return result

    return to


def _placing_cuda(redirect: Redirect, original: Function) -> Function:
    names, to, any_gpu = redirect.names, torch.Tensor.to, torch.device("cuda")

    def cuda(self: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
        if names.retired:
            return original(self, device, non_blocking, **options)
        if device is not None:
            try:
                names.index_of(device)
            except ValueError:
                raise RuntimeError("Invalid device, must be cuda device") from None
        if non_blocking and redirect.staging is not None:
            redirect.staging.blocked.hit()
        return to(self, any_gpu, **options)

    return cuda


def _parsing_to(redirect: Redirect, original: Function) -> Function:
    """`Module.to` parses its arguments first, and would turn 0 into this build's accelerator, or fail."""
    names = redirect.names

    def written_for_device(spec: Any) -> Any:
        return torch.device(redirect.written_for, spec) if type(spec) is int and names[spec] is not None else spec

    def parse_to(*args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = written_for_device(kwargs["device"])
        device, *rest = original(*map(written_for_device, args[:1]), *args[1:], **kwargs)
        like = args[0] if args else kwargs.get("device")
        if redirect.backend.is_host and (
            like is names.real or (isinstance(like, torch.Tensor) and redirect.locations.is_on_gpu(like))
        ):
            device = names.written_for_device()
        return (device, *rest)

    return parse_to


def _as_cuda_out_of_memory(error: Exception, call: Function, args: object, kwargs: object) -> Any:
    if type(error) is RuntimeError and is_error(error, "out-of-memory"):
        raise torch.OutOfMemoryError(f"CUDA out of memory. The real device said: {error}") from None
    return NotImplemented
