"""Placement where the program sees several GPUs: which one a call names, and copying between them.

These wrappers go around those for one GPU. Until the process uses a second GPU they only note which one is named.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import torch_default_device
from torchport.compat.private_names import place
from torchport.compat.schemas import map_tensors, tensors_in
from torchport.gpus.locations import ON_HOST, Location
from torchport.gpus.visible import requested_gpus
from torchport.redirect.context import Redirect
from torchport.redirect.placement.factories import Factory, find_factories

if TYPE_CHECKING:
    from torchport.gpus.several import SeveralGpus

# Their result shares the memory of a tensor that they are given, or is drawn from that tensor's random stream.
_BOUND_TO_INPUT = ("as_tensor", "asarray", "from_dlpack", "sparse_", "rand")
_RANDOM = ("rand", "randn", "randint", "randperm")


def install(redirect: Redirect) -> None:
    if (gpus := redirect.several) is None:
        _report_if_ignored(redirect)
        return
    from torchport.redirect.placement import gradient_hooks, second_gpu

    ledger, placer = redirect.ledger, _Placer(redirect, gpus)
    for factory in find_factories():
        wrap(ledger, factory.owner, factory.name, functools.partial(placer.factory, factory))
    for name in ("to", "type_as"):
        wrap(ledger, torch.Tensor, name, placer.to)
    wrap(ledger, torch.Tensor, "cuda", placer.cuda)
    wrap(ledger, torch.Tensor, "cpu", placer.cpu)
    wrap(ledger, *place("_parse_to"), placer.parse_to)
    ledger.set(torch.UntypedStorage, "__new__", staticmethod(placer.new_storage(torch.UntypedStorage.__new__)))
    wrap(ledger, torch.UntypedStorage, "to", placer.storage_to)
    gradient_hooks.install(redirect, gpus)
    gpus.on_second_gpu.append(lambda: second_gpu.start(redirect, gpus))


def _report_if_ignored(redirect: Redirect) -> None:
    wanted, has_cuda = requested_gpus(), redirect.real == redirect.written_for == "cuda"
    if wanted is not None and wanted != (torch.cuda.device_count() if has_cuda else 1):
        shown = "the machine's own GPUs" if has_cuda else f"the one {redirect.written_for} device"
        redirect.events.substitution(f"--gpus {wanted}", shown, "differs", "gpus").hit()


class _Placer:
    def __init__(self, redirect: Redirect, gpus: SeveralGpus) -> None:
        self.names, self.gpus, self.backend = redirect.names, gpus, redirect.backend

    def used(self, spec: object) -> int | None:
        """The GPU that `spec` names."""
        if (index := self.names.gpu_named(spec)) is not None:
            self.gpus.use(index)
        return index

    def factory(self, factory: Factory, original: Function) -> Function:
        names, gpus, is_host = self.names, self.gpus, self.backend.is_host

        def make(*args: Any, **kwargs: Any) -> Any:
            spec = kwargs.get("device")
            if spec is None and not factory.follows_input and (default := torch_default_device()) is not None:
                spec = names.written_for if default is names.real else default
            index = self.used(spec)
            if not gpus.are_in_use:
                return original(*args, **kwargs)
            if index is None and (spec is None or spec is names.real or not is_host):
                found = map(gpus.location_of, tensors_in((args, kwargs)))
                location = next((each for each in found if each not in (None, ON_HOST)), gpus.acting)
            else:
                location = index
            if is_host:  # its own wrappers copy and mark. A draw for the host must not take the GPU's stream
                with gpus.acting_on(location if index is not None or spec is not None else None):
                    return original(*args, **kwargs)
            return self._make_on_device(factory, original, args, kwargs, location, is_named=index is not None)

        return make

    def _make_on_device(
        self, factory: Factory, original: Function, args: Any, kwargs: Any, location: Location, is_named: bool
    ) -> Any:
        gpus = self.gpus
        if location is None:
            return original(*args, **kwargs)
        if is_named and factory.name.startswith(_BOUND_TO_INPUT) and kwargs.get("out") is None:
            args, kwargs = map_tensors(
                lambda each: each.to(gpus.devices[location]) if gpus.is_on_gpu(each) else each, (args, kwargs)
            )
        with gpus.acting_on(location):
            if is_named and gpus.tracker is None and factory.name in _RANDOM and kwargs.get("generator") is None:
                kwargs["generator"] = self.backend.generator()
            made = original(*args, **kwargs)
        given = list(tensors_in((args, kwargs)))
        if not isinstance(made, torch.Tensor) or not gpus.is_on_gpu(made) or any(made is each for each in given):
            return made
        return gpus.mark_copy(given[0], made, None, location) if given else gpus.mark(made, location)

    def to(self, original: Function) -> Function:
        def to(tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
            spec = args[0] if args else kwargs.get("device", kwargs.get("other", kwargs.get("tensor")))
            if not isinstance(spec, torch.Tensor):
                return self._move(original, tensor, args, kwargs, self.used(spec), spec is self.names.real)
            is_followed = self.gpus.are_in_use and self.gpus.is_on_gpu(spec)
            return self._move(original, tensor, args, kwargs, self.gpus.gpu_of(spec).index if is_followed else None)

        return to

    def cuda(self, original: Function) -> Function:
        def cuda(tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
            spec = args[0] if args else kwargs.get("device")
            return self._move(original, tensor, args, kwargs, self.used("cuda" if spec is None else spec))

        return cuda

    def cpu(self, original: Function) -> Function:
        return lambda tensor, /, *args, **kwargs: self._move(original, tensor, args, kwargs, None)

    def _move(
        self, call: Function, tensor: torch.Tensor, args: Any, kwargs: Any, index: int | None, to_any_gpu: bool = False
    ) -> Any:
        gpus = self.gpus
        if not gpus.are_in_use:
            return call(tensor, *args, **kwargs)
        was = gpus.location_of(tensor)
        if self.backend.is_host:  # its own wrappers copy and mark
            with gpus.acting_on(was if to_any_gpu else index):
                return call(tensor, *args, **kwargs)
        with gpus.acting_on(was if index is None else index):
            moved = call(tensor, *args, **kwargs)
            location = gpus.acting
        if not gpus.is_on_gpu(moved):
            return gpus.mark_copy(tensor, moved, was, gpus.location_of(moved))
        if moved is tensor:
            if index in (None, was):
                return moved
            if was is None:
                gpus.report_unknown("moving a tensor that may be there already", "a copy")
            moved = moved.clone()
        return gpus.mark_copy(tensor, moved, None if was == ON_HOST else was, location)

    def new_storage(self, original: Function) -> Function:
        def construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
            is_named = self.gpus.acting is None  # an upload has chosen the GPU already
            with self.gpus.acting_on(self.used(kwargs.get("device")) if is_named else None):
                return original(cls, *args, **kwargs)

        return construct

    def storage_to(self, original: Function) -> Function:
        def to(storage: torch.UntypedStorage, /, **kwargs: Any) -> Any:
            with self.gpus.acting_on(self.used(kwargs.get("device"))):
                return original(storage, **kwargs)

        return to

    def parse_to(self, original: Function) -> Function:
        """`Module.to` gets a new device object, which would no longer tell the GPU."""

        def parse_to(*args: Any, **kwargs: Any) -> Any:
            device, *rest = original(*args, **kwargs)
            like = args[0] if args else kwargs.get("device", kwargs.get("tensor"))
            if isinstance(like, torch.Tensor):
                device = self.gpus.gpu_of(like) if self.gpus.is_on_gpu(like) else device
            elif self.names.is_real(like):
                device = self.gpus.gpu if like is self.names.real else self.gpus.devices[self.names.index_of(like)]
            return (device, *rest)

        return parse_to
