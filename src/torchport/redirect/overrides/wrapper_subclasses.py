"""Subclasses that state their own device. One on an absent device would end the process in its backward pass."""

from __future__ import annotations

import functools
from typing import Any

import torch

from torchport.compat.private_names import current, place
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    names, make = redirect.names, current("TensorBase._make_wrapper_subclass")

    @functools.wraps(make)
    def make_on_real_device(*args: Any, **kwargs: Any) -> Any:
        if (real := names[kwargs.get("device")]) is not None:
            # Nothing adds the index here, and autograd compares devices with it.
            kwargs["device"] = real if redirect.backend.is_host else f"{real.type}:0"
        return make(*args, **kwargs)

    redirect.ledger.set(torch.Tensor, place("TensorBase._make_wrapper_subclass")[1], staticmethod(make_on_real_device))
