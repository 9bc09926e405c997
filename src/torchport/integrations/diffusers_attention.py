"""diffusers: its switches to xformers, flash_attn and sageattention, which it looks for once, as it is imported.

Only a program that turns a switch gets a stand-in. One that asks `is_xformers_available()` first is still told no.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime
from torchport.standins.finder import StandInFinder

# The start of a backend's name, the first match counting -> its flag, and the stand-in module that supplies it.
_BACKENDS = {
    "xformers": ("_CAN_USE_XFORMERS_ATTN", "xformers.ops"),
    "flash_3": ("_CAN_USE_FLASH_ATTN_3", "flash_attn_interface"),
    "flash_varlen_3": ("_CAN_USE_FLASH_ATTN_3", "flash_attn_interface"),
    "flash": ("_CAN_USE_FLASH_ATTN", "flash_attn.flash_attn_interface"),
    "sage": ("_CAN_USE_SAGE_ATTN", "sageattention"),
}


def serve_xformers(runtime: Runtime, layers: ModuleType) -> None:
    """For `enable_xformers_memory_efficient_attention`."""
    for name in ("xformers", "xops"):
        if vars(layers).get(name, True) is None:
            runtime.ledger.set(layers, name, StandInFinder(runtime).module("xformers"))
            runtime.ledger.set(layers, "is_xformers_available", lambda: True)


def serve_backends(runtime: Runtime, dispatch: ModuleType) -> None:
    """0.35 on, for `set_attention_backend` and `attention_backend`."""

    def supplying(check: Function) -> Function:
        def check_requirements(backend: Any) -> None:
            name = str(backend.value).lstrip("_")
            flag, package = next((found for start, found in _BACKENDS.items() if name.startswith(start)), ("", ""))
            if not name.endswith("_hub") and vars(dispatch).get(flag) is False:
                runtime.ledger.set(dispatch, flag, True)
                for global_name, value in _globals_from(runtime, package).items():
                    if vars(dispatch).get(global_name, True) is None:
                        runtime.ledger.set(dispatch, global_name, value)
            check(backend)

        return check_requirements

    if hasattr(dispatch, "_check_attention_backend_requirements"):
        wrap(runtime.ledger, dispatch, "_check_attention_backend_requirements", supplying)


def _globals_from(runtime: Runtime, package: str) -> dict[str, Any]:
    """Under the names that diffusers imports them as."""
    module = StandInFinder(runtime).module(package)
    if package == "xformers.ops":
        return {"xops": module}
    if package == "flash_attn_interface":
        return {"flash_attn_3_func": module.flash_attn_func, "flash_attn_3_varlen_func": module.flash_attn_varlen_func}
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}
