"""A tensor's hooks run with its GPU current. They run outside the backward functions, unseen by the tracker."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.gpus.locations import ON_HOST
from torchport.redirect.context import Redirect

if TYPE_CHECKING:
    from torchport.gpus.several import SeveralGpus


def install(redirect: Redirect, gpus: SeveralGpus) -> None:
    """From the start, because a hook may be registered before the process uses its second GPU."""
    current = redirect.names.current

    def with_its_gpu_current(hook: Function) -> Function:
        @functools.wraps(hook)
        def call(value: torch.Tensor) -> Any:
            if not gpus.are_in_use or value is None or (location := gpus.location_of(value)) is None:
                return hook(value)
            current.remember()
            try:
                current.set(current.of_thread() if location == ON_HOST else location)
                return hook(value)
            finally:
                current.restore()

        return call

    def registering(register: Function) -> Function:
        return lambda tensor, hook: register(tensor, with_its_gpu_current(hook))

    for name in ("register_hook", "register_post_accumulate_grad_hook"):
        wrap(redirect.ledger, torch.Tensor, name, registering)
