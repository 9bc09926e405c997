"""torchgpipe 0.0.7 and its copy in fairscale 0.4: they make `torch.device(0)` and then ask whether that is CUDA.

torch answers in C++, with the real accelerator. So the numbers are turned into CUDA devices beforehand.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torchport.core.runtime import Runtime
from torchport.core.wrapping import wrap


def name_numbered_devices(runtime: Runtime, module: ModuleType) -> None:
    def make(original: Callable[..., None]) -> Callable[..., None]:
        def initialize(*args: Any, **kwargs: Any) -> None:
            devices = [0] if kwargs.get("devices") is None else kwargs["devices"]
            kwargs["devices"] = [torch.device("cuda", each) if isinstance(each, int) else each for each in devices]
            original(*args, **kwargs)

        return initialize

    for pipe in (getattr(module, name) for name in ("GPipe", "Pipe") if hasattr(module, name)):
        parameter = inspect.signature(pipe).parameters.get("devices")
        if parameter is not None and parameter.kind is parameter.KEYWORD_ONLY:
            wrap(runtime.ledger, pipe, "__init__", make)
