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
from torchport.redirect.placement import pinned
from torchport.redirect.placement.factories import find_factories

_NOTHING = object()


def install(redirect: Redirect) -> None:
    if isinstance(redirect.locations, MarkedLocations):
        from torchport.redirect.placement import on_cpu

        on_cpu.install(redirect, redirect.locations)
    else:
        for factory in find_factories():
            wrap(redirect.ledger, factory.owner, factory.name, functools.partial(_placing_factory, redirect))
        wrap(redirect.ledger, torch.Tensor, "to", functools.partial(_placing_to, redirect))
    if redirect.emulates_cuda:
        wrap(redirect.ledger, torch.Tensor, "cuda", functools.partial(_placing_cuda, redirect))
    wrap(redirect.ledger, *place("_parse_to"), functools.partial(_parsing_to, redirect))
    if redirect.runtime.translates and redirect.written_for == "cuda":
        redirect.runtime.recoverers.append(_as_cuda_out_of_memory)


def _placing_factory(redirect: Redirect, original: Function) -> Function:
    names, recover, placed = redirect.names, redirect.runtime.recover, redirect.placements
    cannot_pin = not redirect.backend.can_pin

    def factory(*args: Any, **kwargs: Any) -> Any:
        try:
            if kwargs:
                if (real := names[kwargs.get("device")]) is not None:
                    kwargs["device"] = real
                    if placed.count:
                        placed.count += 1
                    else:
                        placed.hit()
                elif cannot_pin and kwargs.get("pin_memory"):
                    return pinned.make_pinned(redirect, original, args, kwargs)
            return original(*args, **kwargs)
        except Exception as error:
            if (result := recover(error, original, args, kwargs)) is NotImplemented:
                raise
            return result

    return factory


def _placing_to(redirect: Redirect, original: Function) -> Function:
    names, recover, placed = redirect.names, redirect.runtime.recover, redirect.placements
    must_block = not redirect.backend.can_upload_without_blocking
    plain, watchers = torch.Tensor, redirect.runtime.dtype_watchers

    def translate(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if (real := names[args[0] if args else kwargs.get("device")]) is None:
            return args
        placed.hit()
        if must_block:
            kwargs.pop("non_blocking", None)
            args = (*args[:2], False, *args[3:]) if len(args) > 2 else args
        if not args:
            kwargs["device"] = real
        return (real, *args[1:]) if args else args

    def to(self: torch.Tensor, first: Any = _NOTHING, /, *rest: Any, **kwargs: Any) -> Any:
        args = None
        try:
            if rest or kwargs or first is _NOTHING or not placed.count:
                args = translate(() if first is _NOTHING else (first, *rest), kwargs)
                moved = original(self, *args, **kwargs)
            else:  # the common call, with nothing to build
                if (real := names[first]) is not None:
                    placed.count += 1
                    first = real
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
