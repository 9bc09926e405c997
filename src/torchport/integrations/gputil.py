"""GPUtil 1.4: it offers no GPU whose load is unknown, and the stand-in for `nvidia-smi` invents no load."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime


def accept_unknown_load(runtime: Runtime, gputil: ModuleType) -> None:
    def including_unknown(original: Function) -> Function:
        def availability(*args: Any, **kwargs: Any) -> Any:
            return original(**{**inspect.signature(original).bind(*args, **kwargs).arguments, "includeNan": True})

        return availability

    if hasattr(gputil, "getAvailability") and "includeNan" in inspect.signature(gputil.getAvailability).parameters:
        wrap(runtime.ledger, gputil, "getAvailability", including_unknown)
