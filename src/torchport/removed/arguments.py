"""Keyword arguments that now have another name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.removed.records import Process

# The function, the old keyword, the new one, and the new value for an old one.
RENAMED: tuple[tuple[str, str, str, Callable[[Any], Any]], ...] = (
    ("torch.autograd.profiler:profile.__init__", "use_cuda", "use_device", lambda on: "cuda" if on else None),  # 2.16
    ("torchvision.utils:make_grid", "range", "value_range", lambda bounds: bounds),  # 0.14; `save_image` passes it on
)


def install(process: Process) -> None:
    for function, old, new, convert in RENAMED:
        module, _, path = function.partition(":")
        process.on_import(module, functools.partial(_accept, process, path, old, new, convert))


def _accept(process: Process, path: str, old: str, new: str, convert: Callable[[Any], Any], module: ModuleType) -> None:
    class_name, _, name = path.rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    code = getattr(inspect.unwrap(getattr(owner, name, None)), "__code__", None)  # type: ignore[arg-type]
    if code is None or old in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        return
    use = process.events.substitution(f"removed {class_name or name}({old}=)", f"{new}=", "same", "removed-argument")

    def renaming(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if old in kwargs:
                use.hit()
                if (value := convert(kwargs.pop(old))) is not None:
                    kwargs[new] = value
            return original(*args, **kwargs)

        return call

    wrap(process.ledger, owner, name, renaming)
