"""Run, verify, simulate and fix PyTorch code across devices.

The names in `__all__`, `torchport.auto` and the command line are public. Every submodule is private.
"""

from __future__ import annotations

import importlib

TYPE_CHECKING = False  # `typing` is too slow to import in every child process
if TYPE_CHECKING:
    from typing import Any

    from torchport.activation.enable import disable, enable
    from torchport.api.defaults import default_device, install_tensor_types, set_default_device
    from torchport.api.device import device
    from torchport.api.move import to
    from torchport.api.numpy_export import to_numpy
    from torchport.core.errors import TorchportError
    from torchport.verification.session import verify

__version__ = "0.1.0"
__all__ = [
    "TorchportError",
    "default_device",
    "device",
    "disable",
    "enable",
    "install_tensor_types",
    "set_default_device",
    "to",
    "to_numpy",
    "verify",
]

_HOMES = {
    "TorchportError": "core.errors",
    "default_device": "api.defaults",
    "device": "api.device",
    "disable": "activation.enable",
    "enable": "activation.enable",
    "install_tensor_types": "api.defaults",
    "load_ipython_extension": "activation.notebook",
    "set_default_device": "api.defaults",
    "to": "api.move",
    "to_numpy": "api.numpy_export",
    "unload_ipython_extension": "activation.notebook",
    "verify": "verification.session",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torchport' has no attribute {name!r}")
    return getattr(importlib.import_module(f"torchport.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
