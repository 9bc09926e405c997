"""Whether the installed Triton runs kernels on the real device by itself. Then torchport steps aside."""

from __future__ import annotations

import re
import sys
from typing import Any

from torchport.core.runtime import Runtime

# The names under which a back end for each device registers. Intel's is "intel", and triton-msl's "metal".
_NAMES = {"mps": r"metal|mps|msl|apple", "xpu": r"intel|xpu"}


def native_driver(runtime: Runtime) -> Any:
    """The class of that back end's driver, or None. The real Triton must have been imported."""
    pattern = _NAMES.get(runtime.device.type)
    for name, back_end in getattr(sys.modules.get("triton.backends"), "__dict__", {}).get("backends", {}).items():
        if pattern and re.search(pattern, name, re.IGNORECASE):
            return back_end.driver
    return None
