"""GPUtil 1.4: it offers no GPU whose load is unknown, and the stand-in for `nvidia-smi` invents no load."""

from __future__ import annotations

import functools
import inspect
from types import ModuleType
from typing import Any

from torchport.core.runtime import Runtime


def accept_unknown_load(runtime: Runtime, gputil: ModuleType) -> None:
    original = getattr(gputil, "getAvailability", None)
    if original is None or "includeNan" not in (signature := inspect.signature(original)).parameters:
        return

    @functools.wraps(original)
    def availability(*args: Any, **kwargs: Any) -> Any:
        return original(**{**signature.bind(*args, **kwargs).arguments, "includeNan": True})

    runtime.ledger.set(gputil, "getAvailability", availability)
