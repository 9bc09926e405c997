"""Placement when the real device is the CPU: both sides are one memory, so placing means marking and copying."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import wrap
from torchport.compat.private_attributes import torch_default_device
from torchport.gpus.locations import Sides
from torchport.redirect.context import Redirect
from torchport.redirect.placement import pinned
from torchport.redirect.placement.factories import Factory, find_factories
from torchport.redirect.placement.on_device import placement_counter

Function = Callable[..., Any]
_RANDOM = ("rand", "randn", "randint", "randperm", "normal")
_COPIES = ("clone", "float", "double", "half", "bfloat16", "long", "int", "bool", "byte")
_MAY_SHARE = ("as_tensor", "asarray", "from_dlpack", "new")


def install(redirect: Redirect) -> None:
    assert redirect.sides is not None
    placer = _Placer(redirect, redirect.sides)
    for factory in find_factories():
        wrap(redirect.ledger, factory.owner, factory.name, functools.partial(placer.factory, factory))
    for name in ("from_numpy", "frombuffer"):
        wrap(redirect.ledger, torch, name, placer.host_factory)
    wrap(redirect.ledger, torch.Tensor, "to", placer.to)
    wrap(redirect.ledger, torch.Tensor, "cpu", placer.cpu)
    wrap(redirect.ledger, torch.Tensor, "type_as", placer.to)
    for name in _COPIES:
        wrap(redirect.ledger, torch.Tensor, name, placer.copying)


class _Placer:
    def __init__(self, redirect: Redirect, sides: Sides) -> None:
        self.redirect, self.names, self.sides = redirect, redirect.names, sides
        self.placed = placement_counter(redirect)

    def side_named(self, spec: Any) -> bool | None:
        """True for the device, False for the host, None for anything else."""
        if spec is self.names.real:  # what torch's own code got from a device tensor's `.device`
            return True
        if self.names[spec] is not None:
            self.placed.hit()
            return True
        is_host = isinstance(spec, str | torch.device) and str(spec).partition(":")[0] == "cpu"
        return False if is_host and not self.names.retired else None

    def factory(self, factory: Factory, original: Function) -> Function:
        names, sides, redirect = self.names, self.sides, self.redirect
        is_random, may_share = factory.name in _RANDOM, factory.name in _MAY_SHARE

        def make(*args: Any, **kwargs: Any) -> Any:
            source = args[0] if args and isinstance(args[0], torch.Tensor) else None
            if (spec := kwargs.get("device")) is not None:
                side = self.side_named(spec)
            elif torch_default_device() is names.real and not factory.follows_input:
                side = True
            elif source is not None and (factory.follows_input or may_share):
                side = sides.marked(source)
            else:
                side = None if kwargs.get("out") is not None else False
            if side:
                if spec is not None:
                    kwargs["device"] = names.real
                if is_random and kwargs.get("generator") is None and not torch.compiler.is_compiling():
                    kwargs["generator"] = redirect.hardware.generator()
            elif kwargs.get("pin_memory"):
                return sides.mark(pinned.make_pinned(redirect, original, args, kwargs), False)
            try:
                made = original(*args, **kwargs)
            except Exception as error:
                if (made := redirect.runtime.recover(error, original, args, kwargs)) is NotImplemented:
                    raise
            if may_share and side is not None and args:
                was = False if source is None else sides.marked(source)
                if was is not side and not isinstance(args[0], list | tuple | int | float):
                    made = made.clone()
            return sides.mark(made, side)

        return make

    def host_factory(self, original: Function) -> Function:
        return lambda *args, **kwargs: self.sides.mark(original(*args, **kwargs), False)

    def copying(self, original: Function) -> Function:
        sides = self.sides
        return lambda tensor, /, *args, **kwargs: sides.mark(original(tensor, *args, **kwargs), sides.marked(tensor))

    def to(self, original: Function) -> Function:
        def to(tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
            spec = args[0] if args else kwargs.get("device", kwargs.get("other"))
            if isinstance(spec, torch.Tensor):
                side = self.sides.marked(spec)
            elif side := self.side_named(spec):
                args, kwargs = ((self.names.real, *args[1:]), kwargs) if args else (args, {**kwargs, "device": "cpu"})
            moved = original(tensor, *args, **kwargs)
            return self._arrive(tensor, moved, side, trust_unmarked=spec is self.names.real)

        return to

    def cpu(self, original: Function) -> Function:
        def cpu(tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
            moved = original(tensor, *args, **kwargs)
            return moved if self.names.retired else self._arrive(tensor, moved, False, trust_unmarked=False)

        return cpu

    def _arrive(self, source: torch.Tensor, moved: Any, side: bool | None, trust_unmarked: bool) -> Any:
        """Copy unless `source` is known to be on that side already: a real transfer never shares memory."""
        was = self.sides.marked(source)
        if moved is not source:
            return self.sides.mark(moved, was if side is None else side)
        if was is None and (trust_unmarked or not (side or self.sides.device_in_use)):
            return moved
        return moved if side is None or was is side else self.sides.mark(moved.clone(), side)
