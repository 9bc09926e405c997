"""The default device and the `torch.mps` tensor types, with or without `run`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from torchport.api.device import DeviceSpec
    from torchport.core.ledger import Ledger


def set_default_device(spec: DeviceSpec | None, *, warn: bool = False) -> None:
    """Make every factory that is given no device use this one, in every thread. None ends that.

    With `warn`, the first call that names another device gets a warning.
    """
    from torchport.redirect.placement.default_device import default_device

    default_device.set(None if spec is None else _resolve(spec), warn=warn)


def default_device(spec: DeviceSpec, *, warn: bool = False) -> AbstractContextManager[torch.device]:
    """`set_default_device` for the length of a `with` block. Blocks nest."""
    from torchport.redirect.placement.default_device import default_device

    return default_device.block(_resolve(spec), warn=warn)


def install_tensor_types() -> None:
    """Define `torch.mps.FloatTensor` and its family, for `Tensor.type` and `set_default_tensor_type` too."""
    from torchport.redirect.api_patches import api_patches

    api_patches.add("tensor types", _define_mps_types)


def _define_mps_types(ledger: Ledger) -> None:
    import torch

    from torchport.redirect.placement.legacy_types import define_types

    if not hasattr(torch.mps, "FloatTensor"):  # `run` defines them itself
        define_types(ledger, {"mps": lambda tensor: tensor.device.type == "mps"})


def _resolve(spec: DeviceSpec) -> torch.device:
    from torchport.api.device import device

    return device(spec)
