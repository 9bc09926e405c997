"""`kernel[grid](...)` as torch.compile meets it: a break in the graph, inside which nothing is compiled."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.private_modules import DYNAMO

_uncompiled: list[Callable[..., Any]] = []  # made on demand, because `disable` imports the compiler


def run_eagerly(kernel: Any, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not torch.compiler.is_dynamo_compiling() and DYNAMO not in sys.modules:
        return _run(kernel, grid, args, kwargs)
    if not _uncompiled:
        _uncompiled.append(torch.compiler.disable(_run))
    return _uncompiled[0](kernel, grid, args, kwargs)


def _run(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return kernel.run(*args, grid=grid, warmup=False, **kwargs)
