"""Placement on the CPU target. The host and the GPU are one memory, so placing means marking and copying."""

from __future__ import annotations

import functools
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import torch_default_device
from torchport.compat.private_names import Generator as NativeGenerator
from torchport.compat.schemas import map_tensors
from torchport.gpus.locations import ON_HOST, Location, MarkedLocations
from torchport.redirect.context import Redirect
from torchport.redirect.placement import pinned
from torchport.redirect.placement.factories import Factory, find_factories

_NOT_A_GPU = (ON_HOST, None)
_RANDOM = ("rand", "randn", "randint", "randperm", "normal")
_COPIES = ("clone", "float", "double", "half", "bfloat16", "long", "int", "bool", "byte")
_MAY_SHARE = ("as_tensor", "asarray", "from_dlpack", "new")
_SOURCE_KEYWORDS = ("input", "data", "obj", "ext_tensor", "mean", "std")


def install(redirect: Redirect, locations: MarkedLocations) -> None:
    with redirect.runtime.feature("following tensors' locations on the CPU"):
        from torchport.redirect.placement import tracked

        tracked.install(redirect, locations)
    placer = _Placer(redirect, locations)
    for factory in find_factories():
        wrap(redirect.ledger, factory.owner, factory.name, functools.partial(placer.factory, factory))
    for name in ("from_numpy", "frombuffer"):
        wrap(redirect.ledger, torch, name, placer.host_factory)
    wrap(redirect.ledger, torch.Tensor, "to", placer.to)
    wrap(redirect.ledger, torch.Tensor, "cpu", placer.cpu)
    wrap(redirect.ledger, torch.Tensor, "type_as", placer.to)
    wrap(redirect.ledger, torch.Tensor, "numpy", placer.numpy)
    wrap(redirect.ledger, torch.UntypedStorage, "cpu", placer.storage_to_host)
    wrap(redirect.ledger, torch.UntypedStorage, "to", placer.storage_to_host)
    for name in _COPIES if locations.tracker is None else ():
        wrap(redirect.ledger, torch.Tensor, name, locations.keeping_location)


def _values_of(factory: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor | None:
    position = 1 if factory == "sparse_coo_tensor" else 2
    values = args[position] if len(args) > position else kwargs.get("values")
    return values if isinstance(values, torch.Tensor) else None


def _later_source(factory: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor | None:
    """The tensor that a factory follows, where that is not its first positional argument."""
    given = args[1:2] if factory == "normal" else ()
    for each in (*given, *map(kwargs.get, _SOURCE_KEYWORDS)) if given or kwargs else ():
        if isinstance(each, torch.Tensor):
            return each
    return None


class _Placer:
    def __init__(self, redirect: Redirect, locations: MarkedLocations) -> None:
        self.redirect, self.names, self.locations = redirect, redirect.names, locations

    def location_named(self, spec: object) -> Location:
        if self.names.is_real(spec):  # what torch's own code got from a device tensor's `.device`
            return self.locations.index
        if self.names[spec] is not None:
            self.redirect.placements.hit()
            return self.locations.index
        is_host = isinstance(spec, str | torch.device) and str(spec).partition(":")[0] == "cpu"
        return ON_HOST if is_host and not self.names.retired else None

    def factory(self, factory: Factory, original: Function) -> Function:
        names, locations, redirect = self.names, self.locations, self.redirect
        is_random, may_share = factory.name in _RANDOM, factory.name in _MAY_SHARE
        is_random_like = factory.name.startswith("rand") and factory.follows_input
        is_sparse = factory.name.startswith("sparse_")
        keeps_location = factory.follows_input or may_share or is_sparse or factory.name == "tensor"

        def make(*args: Any, **kwargs: Any) -> Any:
            if is_sparse:
                source = _values_of(factory.name, args, kwargs)
            elif args and isinstance(args[0], torch.Tensor):
                source = args[0]
            else:
                source = _later_source(factory.name, args, kwargs) if keeps_location else None
            if (spec := kwargs.get("device")) is not None:
                location = self.location_named(spec)
            elif names.is_real(torch_default_device()) and not factory.follows_input:
                location = locations.index
            elif source is not None and keeps_location:
                location = locations.location_of(source)
            else:
                location = None if kwargs.get("out") is not None else ON_HOST
            if is_random_like and source is not None and location not in (None, locations.location_of(source)):
                kwargs.pop("input", None)
                args = (locations.mark(source.detach().clone(), location), *args[1:])  # it chooses the random stream
            elif is_sparse and location is not None:  # the result shares their memory, and marking it would move them
                args, kwargs = map_tensors(lambda each: self._arrive(each, each, location, False), (args, kwargs))
            if location not in _NOT_A_GPU:
                if spec is not None:
                    kwargs["device"] = names.real
                if is_random and kwargs.get("generator") is None and not torch.compiler.is_compiling():
                    kwargs["generator"] = redirect.generator_of(location)
                elif is_random and type(kwargs.get("generator")) is NativeGenerator and not names.is_real(spec):
                    redirect.events.substitution(
                        "a host generator for a draw on the device",
                        "its numbers, not an error",
                        "differs",
                        "mixed-sides",
                    ).hit()
            elif kwargs.get("pin_memory"):
                return pinned.make_pinned(redirect, original, args, kwargs)
            try:
                made = original(*args, **kwargs)
            except Exception as error:
                if (made := redirect.runtime.recover(error, original, args, kwargs)) is NotImplemented:
                    raise
            if may_share and location is not None and (args or kwargs):
                was = ON_HOST if source is None else locations.location_of(source)
                if was != location and not (args and isinstance(args[0], list | tuple | int | float)):
                    if was is None and made is source:
                        self._report_unknown()
                    made = made.clone()
                if source is not None:
                    return locations.mark_copy(source, made, was, location)
            if source is not None and type(made) is not torch.Tensor:  # it may wrap other tensors
                return locations.mark_copy(source, made, None, location)
            return locations.mark(made, location)

        return make

    def host_factory(self, original: Function) -> Function:
        return lambda *args, **kwargs: self.locations.mark(original(*args, **kwargs), ON_HOST)

    def to(self, original: Function) -> Function:
        def to(tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
            spec = args[0] if args else kwargs.get("device", kwargs.get("other"))
            if isinstance(spec, torch.Tensor):
                location = self.locations.location_of(spec)
            elif (location := self.location_named(spec)) not in _NOT_A_GPU:
                args, kwargs = ((self.names.real, *args[1:]), kwargs) if args else (args, {**kwargs, "device": "cpu"})
            moved = original(tensor, *args, **kwargs)
            if location is None and isinstance(spec, str | torch.device):  # a third device, such as "meta"
                return moved
            moved = self._arrive(tensor, moved, location, trust_unmarked=self.names.is_real(spec))
            if location == ON_HOST and pinned.is_non_blocking(args, kwargs):
                pinned.pin_download(self.redirect, tensor, moved)
            return moved

        return to

    def cpu(self, original: Function) -> Function:
        def cpu(tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
            moved = original(tensor, *args, **kwargs)
            return moved if self.names.retired else self._arrive(tensor, moved, ON_HOST, trust_unmarked=False)

        return cpu

    def numpy(self, original: Function) -> Function:
        def numpy(tensor: torch.Tensor, /, *, force: bool = False) -> Any:
            is_download = force and self.locations.is_on_gpu(tensor)
            return original(tensor.detach().cpu() if is_download else tensor, force=force)

        return numpy

    def storage_to_host(self, original: Function) -> Function:
        """For a storage's `cpu` and `to`. The moves to a GPU are in storages.py."""

        def move(storage: torch.UntypedStorage, /, **kwargs: Any) -> Any:
            moved = original(storage, **kwargs)
            if self.location_named(kwargs.get("device", "cpu")) != ON_HOST:
                return moved
            if moved is storage:
                if not self.locations.is_on_gpu(storage):
                    return moved
                if self.locations.location_of(storage) is None:
                    self._report_unknown()
                moved = storage.clone()
            return self.locations.mark(moved, ON_HOST)

        return move

    def _arrive(self, source: torch.Tensor, moved: Any, location: Location, trust_unmarked: bool) -> Any:
        """Copy unless `source` is known to be there already: a real transfer never shares memory."""
        was = self.locations.location_of(source)
        if moved is not source:
            return self.locations.mark_copy(source, moved, was, was if location is None else location)
        if was is None and (trust_unmarked or (location in _NOT_A_GPU and not self.locations.gpu_in_use)):
            return moved
        if location is None or was == location:
            return moved
        if was is None:
            self._report_unknown()
        return self.locations.mark_copy(source, moved.clone(), was, location)

    def _report_unknown(self) -> None:
        """CUDA copies only if the tensor is elsewhere, and a later write to either tensor can show which it did."""
        if self.locations.gpu_in_use:
            because = f" ({self.locations.untracked_because})" * bool(self.locations.untracked_because)
            self.redirect.events.substitution(
                "moving a tensor that may be there already", f"a copy{because}", "differs", "unknown-location"
            ).hit_line()
