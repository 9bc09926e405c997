"""What starts when one process uses a second GPU: the tracker, and patches for what it cannot see."""

from __future__ import annotations

import functools
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import bytes_of
from torchport.compat.private_modules import INDUCTOR_OUTPUT
from torchport.compat.private_names import place
from torchport.core.errors import UsageError
from torchport.gpus.locations import ON_HOST
from torchport.gpus.several import SeveralGpus, SeveralOnDevice
from torchport.gpus.tracker import Tracker
from torchport.redirect.context import Redirect
from torchport.redirect.placement.tracked import as_one_op


def start(redirect: Redirect, gpus: SeveralGpus) -> None:
    for name in ("copy_", "__setitem__"):
        wrap(redirect.ledger, torch.Tensor, name, functools.partial(_moving_the_source_first, gpus))
    if isinstance(gpus, SeveralOnDevice):
        _follow_device_tensors(redirect, gpus)
    if gpus.tracker is None:
        redirect.events.substitution(
            "several GPUs in one process, without the location tracker",
            f"ops' results are on no known GPU, and may draw from another GPU's stream ({gpus.untracked_because})",
            "differs",
            "gpus",
        ).hit()


def _follow_device_tensors(redirect: Redirect, gpus: SeveralOnDevice) -> None:
    ledger = redirect.ledger
    wrap(ledger, torch.UntypedStorage, "clone", gpus.keeping_location)
    wrap(ledger, *place("_rebuild_tensor"), functools.partial(_beside_the_storage, gpus))
    assert gpus.home is not None
    generators = redirect.generators()
    if redirect.runtime.settings.rng != "native":  # the kernels choose the stream, so there is nothing to swap
        generators = [generators[0]] * len(generators)
    try:
        tracker = Tracker(ledger, generators, gpus.home)
    except UsageError as error:
        gpus.untracked_because = str(error).partition("\n")[0]
        gpus.mark_existing()
        return
    ledger.set(gpus, "tracker", tracker)
    redirect.runtime.on_import(
        INDUCTOR_OUTPUT,
        lambda _: wrap(ledger, *place("CompiledFxGraph.__call__"), functools.partial(as_one_op, tracker)),
    )


def _moving_the_source_first(gpus: SeveralGpus, write: Function) -> Function:
    """The real device sees no transfer in `a.copy_(b)`, and would leave b's gradient on a's GPU."""

    def write_across(target: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        position = 1 if write.__name__ == "__setitem__" else 0
        source = args[position] if len(args) > position else None
        if isinstance(source, torch.Tensor) and source.requires_grad and torch.is_grad_enabled():
            was, location = gpus.location_of(source), gpus.location_of(target)
            if was not in (None, ON_HOST, location) and location is not None:
                moved = source.to("cpu" if location == ON_HOST else gpus.devices[location])
                args = (*args[:position], moved, *args[position + 1 :])
        return write(target, *args, **kwargs)

    return write_across


def _beside_the_storage(gpus: SeveralGpus, rebuild: Function) -> Function:
    """A loaded double does not keep the storage that it was given."""

    def rebuild_there(storage: Any, *args: Any) -> torch.Tensor:
        with gpus.acting_on(gpus.location_of(bytes_of(storage))):
            return rebuild(storage, *args)

    return rebuild_there
