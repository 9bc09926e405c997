"""pynvml (nvidia-ml-py 11 to 13) is pure Python and installs on a Mac too, but the library that it loads is absent."""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.optional_imports import is_guarded
from torchport.core.runtime import Runtime
from torchport.standins.nvml import errors, pynvml, sensors


def answer_without_driver(runtime: Runtime, real: ModuleType) -> None:
    if not hasattr(real, "NVMLError_LibraryNotFound"):
        return
    standing_in = False

    def initializer(original: Function) -> Function:
        def initialize(*args: Any) -> Any:
            nonlocal standing_in
            try:
                return original(*args)
            except real.NVMLError_LibraryNotFound:
                if is_guarded(sys._getframe(1), frozenset({"NVMLError", "NVMLError_LibraryNotFound"})):
                    raise
                standing_in = True

        return initialize

    def query(ours: Function, original: Function) -> Function:
        def answer(*args: Any, **kwargs: Any) -> Any:
            if not standing_in:
                return original(*args, **kwargs)
            try:
                return ours(*args, **kwargs)
            except errors.NVMLError as error:
                raise real.NVMLError(error.value) from error

        return answer

    for module in (pynvml, sensors):
        for name in module.__all__:
            if name.startswith("nvml") and callable(getattr(real, name, None)):
                make = initializer if name.startswith("nvmlInit") else functools.partial(query, getattr(module, name))
                wrap(runtime.ledger, real, name, make)
