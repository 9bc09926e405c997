"""Advice for a checkpoint that `torch.load` refuses since 2.6, when `weights_only` became the default.

Nothing here changes what is loaded.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import re
from types import ModuleType
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.core.errors import not_portable
from torchport.removed.records import Process

_ERROR_TEXTS = ("Weights only load failed", "Cannot use ``weights_only=True``", "TorchScript archives")


def install(process: Process, serialization: ModuleType) -> None:
    is_exported = torch.load is serialization.load
    wrap(process.ledger, serialization, "load", _advising)
    if is_exported:
        process.ledger.set(torch, "load", serialization.load)


def _advising(original: Function) -> Function:
    # `weights_only` is spelled out because programs look for it in `torch.load.__code__`, and else load unsafely.
    def load(f: Any, *args: Any, weights_only: bool | None = None, **kwargs: Any) -> Any:
        try:
            return original(f, *args, weights_only=weights_only, **kwargs)
        except (pickle.UnpicklingError, RuntimeError) as error:
            if any(text in str(error) for text in _ERROR_TEXTS):
                error.args = (f"{error}\n\n{_advice(f, str(error), is_default=weights_only is None)}",)
            raise

    return load


def _advice(file: Any, message: str, *, is_default: bool) -> str:
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", None) or "this checkpoint"
    if "TorchScript archives" in message:
        step = "If you trust it, read it with torch.jit.load, which can run code from it."
        return str(not_portable(f"{name} holds a TorchScript module, which torch.load refuses", step))
    choices = []
    if classes := _refused_classes(file, message):
        choices.append(f"Allow what it holds, before the call: torch.serialization.add_safe_globals([{classes}]).")
    # torch's variable does not override an argument.
    variable = ", or set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1, which covers every such call" if is_default else ""
    choices.append(f"If you trust the file, which can then run any code, pass weights_only=False{variable}.")
    choices.append("Convert it: load it once that way where it can do no harm, and torch.save only its tensors.")
    problem = f"torch.load refuses {name} under weights_only, which torchport never turns off"
    return str(not_portable(problem, "Your choices:" + "".join(f"\n  - {choice}" for choice in choices)))


def _refused_classes(file: Any, message: str) -> str:
    """All of them, where torch names only the first. The file is scanned, not unpickled."""
    names = set(re.findall(r"GLOBAL (\S+) was not an allowed global", message))
    if names and isinstance(file, str | os.PathLike):
        with contextlib.suppress(Exception):  # a file that cannot be scanned still gets the rest of the advice
            names.update(torch.serialization.get_unsafe_globals_in_checkpoint(file))
    # torch allows an object under its present name. One that numpy 1 saved needs the name in the file beside it.
    return ", ".join(
        f"({name.replace('.core.', '._core.')}, {name!r})" if name.startswith("numpy.core.") else name
        for name in sorted(names)
    )
