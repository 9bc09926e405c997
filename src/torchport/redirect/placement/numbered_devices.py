"""`torch.device(0)`. torch answers in C++, with this build's accelerator, and raises if it has none."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.constructors import Constructor, wrap_constructor
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates:
        return
    sees_real_device = redirect.runtime.sees_real_device

    def numbering(original: Constructor) -> Callable[..., torch.device]:
        def construct(cls: type, /, *args: Any, **kwargs: Any) -> torch.device:
            spec: Any = args[0] if args else kwargs.get("device")
            if len(args) + len(kwargs) != 1 or type(spec) is str or not _is_number(spec):
                return original(cls, args, kwargs)
            if not sees_real_device(sys._getframe(1)):
                return original(cls, (redirect.written_for, spec), {})
            return redirect.names.real if redirect.backend.is_host and spec >= 0 else original(cls, args, kwargs)

        return construct

    wrap_constructor(redirect.ledger, torch.device, numbering)


def _is_number(spec: Any) -> bool:
    return type(spec) is int or (type(spec).__module__ == "numpy" and hasattr(spec, "__index__"))
