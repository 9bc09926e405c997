"""Sharded training frees and refills storages in place. On mps torch can only grow one, and only through a tensor."""

from __future__ import annotations

import torch
from torch import UntypedStorage

from torchport.backends.mps.errors import retry_on
from torchport.compat.patching import wrap
from torchport.compat.private_attributes import can_swap_memory, swap_memory
from torchport.redirect.context import Redirect

_SHRUNK = "_torchport_shrunk"  # on a storage that kept its memory: {its true size: the size that it was given}


def install(redirect: Redirect) -> None:
    true_size, hides_sizes = UntypedStorage.nbytes, False

    def shown_size(storage: UntypedStorage) -> int:
        size = true_size(storage)
        return getattr(storage, _SHRUNK, {}).get(size, size)

    def resize(storage: UntypedStorage, size: int) -> UntypedStorage:
        nonlocal hides_sizes
        vars(storage).pop(_SHRUNK, None)
        if size >= true_size(storage):
            _bytes_of(storage).resize_(size)
        elif can_swap_memory():
            _shrink(storage, size)
        else:
            redirect.events.substitution(
                "shrinking a storage", "it keeps its memory", "differs", "storage-resize"
            ).hit()
            setattr(storage, _SHRUNK, {true_size(storage): size})
            if not hides_sizes:  # FSDP tells from the size whether it has to gather a parameter again
                hides_sizes = True
                for name in ("nbytes", "size", "__len__"):
                    redirect.ledger.set(UntypedStorage, name, shown_size)
        return storage

    resizing = retry_on("storage-resize", lambda _, args, kwargs: resize(*args, **kwargs))
    wrap(redirect.ledger, UntypedStorage, "resize_", resizing)


def _bytes_of(storage: UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _shrink(storage: UntypedStorage, size: int) -> None:
    kept = _bytes_of(storage)[:size].clone()
    swap_memory(storage, UntypedStorage(0, device=storage.device))  # torch swaps only if one of the two is empty
    if size:
        swap_memory(storage, kept.untyped_storage())
