"""On the CPU target: starting the location tracker, and marking the results that it cannot see or would misplace."""

from __future__ import annotations

import functools
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage

from torchport.compat.constructors import wrap_constructor
from torchport.compat.patching import Function, wrap
from torchport.compat.private_modules import INDUCTOR_OUTPUT
from torchport.compat.private_names import place
from torchport.compat.schemas import tensors_in
from torchport.core.errors import UsageError
from torchport.gpus.locations import ON_HOST, MarkedLocations
from torchport.gpus.tracker import Tracker
from torchport.redirect.context import Redirect
from torchport.redirect.placement import mixed_sides
from torchport.redirect.placement.legacy_types import DTYPES


def install(redirect: Redirect, locations: MarkedLocations) -> None:
    ledger = redirect.ledger
    try:
        tracker = Tracker(ledger, redirect.generators())
    except UsageError as error:
        locations.untracked_because = str(error).partition("\n")[0]
        return
    ledger.set(locations, "tracker", tracker)
    mixed_sides.install(redirect, tracker)

    def on_host(construct: Function) -> Function:
        def new(cls: type, *args: Any, **kwargs: Any) -> Any:
            made = construct(cls, *args, **kwargs)
            is_fresh = not torch.compiler.is_compiling() and locations.location_of(made) is None
            return locations.mark(made, ON_HOST) if is_fresh and not list(tensors_in(args)) else made

        return new

    wrap(ledger, torch.Tensor, "__new__", on_host)
    for prefix in DTYPES:
        wrap_constructor(
            ledger,
            getattr(torch, f"{prefix}Tensor"),
            lambda new: on_host(lambda cls, *args, **kwargs: new(cls, args, kwargs)),
        )
    for owner in (torch, torch.random):  # a generator allocates its state without the dispatcher
        wrap(ledger, owner, "get_rng_state", lambda get_state: lambda: locations.mark(get_state(), ON_HOST))
    for name in ("_pack_padded_sequence", "_pad_packed_sequence"):
        wrap(ledger, *place(name), functools.partial(_with_lengths_on_host, locations))
    for name in ("_share_fd_cpu_", "_share_filename_cpu_"):
        wrap(ledger, *place(name), functools.partial(_keeping_mark, locations))
    redirect.runtime.on_import(
        INDUCTOR_OUTPUT,
        lambda _: wrap(ledger, *place("CompiledFxGraph.__call__"), functools.partial(as_one_op, tracker)),
    )
    ForkingPickler.register(torch.UntypedStorage, functools.partial(_reduce, locations))
    ledger.defer(lambda: ForkingPickler.register(torch.UntypedStorage, reduce_storage))


def _with_lengths_on_host(locations: MarkedLocations, original: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        data, lengths = original(*args, **kwargs)
        return data, locations.mark(lengths, ON_HOST)

    return wrapper


def _keeping_mark(locations: MarkedLocations, share: Function) -> Function:
    def wrapper(storage: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        location = locations.location_of(storage)
        handle = share(storage, *args, **kwargs)
        locations.mark(storage, location)
        return handle

    return wrapper


def as_one_op(tracker: Tracker, run: Function) -> Function:
    """Inductor's code allocates its results without the dispatcher."""

    def call(graph: object, inputs: list[Any]) -> Any:
        known = {tracker.location_of(each) for each in tensors_in(inputs)}
        location = max((each for each in known if each is not None), default=None)
        if location is None or (location == ON_HOST and None in known) or len(known - {None, ON_HOST}) > 1:
            return run(graph, inputs)
        with tracker.assuming(location):
            results = run(graph, inputs)
        for result in tensors_in(results):
            if tracker.location_of(result) is None:
                tracker.mark(result, location)
        return results

    return call


def _reduce(locations: MarkedLocations, storage: torch.UntypedStorage) -> Any:
    return rebuild, (locations.location_of(storage), *reduce_storage(storage))


def rebuild(location: int | None, function: Function, args: tuple[Any, ...]) -> torch.UntypedStorage:
    storage = function(*args)
    return storage if Redirect.active is None else Redirect.active.locations.mark(storage, location)
