"""On the CPU target: a device tensor prints with its device, and gives a row where CUDA would refuse it to numpy."""

from __future__ import annotations

import threading
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import place
from torchport.gpus.locations import ON_HOST
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates or not redirect.backend.is_host:
        return
    locations, printing = redirect.locations, threading.local()

    def representing(represent: Function) -> Function:
        def text(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> str:
            outer, printing.location = getattr(printing, "location", None), locations.location_of(tensor)
            try:
                return represent(tensor, *args, **kwargs)  # type: ignore[no-any-return]
            finally:
                printing.location = outer

        return text

    def with_device(add_suffixes: Function) -> Function:
        def add(text: str, suffixes: list[str], *args: Any, **kwargs: Any) -> Any:
            if (location := getattr(printing, "location", None)) not in (None, ON_HOST):
                others = [each for each in suffixes if not each.startswith("device=")]
                suffixes = [f"device='{redirect.written_for}:{location}'", *others]
            return add_suffixes(text, suffixes, *args, **kwargs)

        return add

    def exporting(numpy: Function) -> Function:
        row = redirect.events.substitution(
            "a device tensor as a numpy array", "a view of it, rather than a TypeError", "differs", "mixed-sides"
        )

        def export(tensor: torch.Tensor, /, *, force: bool = False) -> Any:
            if not force and locations.location_of(tensor) not in (None, ON_HOST):
                row.hit()
            return numpy(tensor, force=force)

        return export

    wrap(redirect.ledger, torch.Tensor, "__repr__", representing)
    wrap(redirect.ledger, *place("_add_suffixes"), with_device)
    wrap(redirect.ledger, torch.Tensor, "numpy", exporting)
