"""Saving and loading.

A device tensor is saved so that every machine can load it: its location is the bytes b"cpu". Plain torch decodes
that and loads it on the host. torchport tells it from the text "cpu" and puts the tensor back on the device.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import wrap
from torchport.compat.private_names import _package_registry, place
from torchport.gpus.locations import ON_HOST
from torchport.redirect.context import Redirect
from torchport.redirect.placement.storages import upload
from torchport.redirect.saved_gpus import SavedGpus

DEVICE_LOCATION = b"cpu"  # checkpoint format 1


def install(redirect: Redirect) -> None:
    names, locations = redirect.names, redirect.locations
    saved_gpus = None if redirect.several is None else SavedGpus(redirect)

    def tag(storage: torch.UntypedStorage) -> bytes | None:
        if not redirect.runtime.translates or not locations.is_on_gpu(storage):
            return None
        redirect.events.substitution(
            f"saving a {redirect.written_for} tensor", "a file that any machine loads", "same", "checkpoint"
        ).hit()
        return DEVICE_LOCATION if saved_gpus is None else saved_gpus.location_for(storage, DEVICE_LOCATION)

    def restore(storage: torch.UntypedStorage, location: Any) -> torch.UntypedStorage | None:
        if not isinstance(location, str) or names[location] is None:
            return locations.mark(storage, ON_HOST) if redirect.backend.is_host and location == "cpu" else None
        redirect.events.substitution(
            f"loading onto {location.partition(':')[0]}", redirect.real, "same", "checkpoint"
        ).hit()
        with locations.acting_on(names.gpu_named(location)):
            return upload(redirect, storage)

    def decoding(decode: Callable[[Any], str]) -> Callable[[Any], str]:
        def decode_location(text: Any) -> str:
            if type(text) is not bytes or text != DEVICE_LOCATION:
                return decode(text)
            index = None if saved_gpus is None else saved_gpus.gpu_at(text)
            return f"{redirect.written_for}:{names.current.get() if index is None else index}"

        return decode_location

    redirect.ledger.insert(_package_registry, 0, (0, tag, restore))
    wrap(redirect.ledger, *place("_maybe_decode_ascii"), decoding)
