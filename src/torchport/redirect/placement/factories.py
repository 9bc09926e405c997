"""Finding the functions that take a `device` argument."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from torchport.compat.private_names import TensorBase, _dispatch_get_registrations_for_dispatch_key

# Written by hand in torch's Python bindings, so no op of that name has a device argument.
_BINDINGS = ("tensor", "as_tensor", "asarray", "from_dlpack")


class Factory(NamedTuple):
    owner: Any
    name: str
    follows_input: bool  # without a device it takes its input's, as `zeros_like` does


def find_factories() -> list[Factory]:
    """Every such function of this torch release.

    The dispatcher gives a BackendSelect kernel to each op whose schema has a device, except those named `*_like` and
    `new_*`. Reading that list is fifty times faster than reading all schemas, which a test does instead.
    """
    ops = {
        name[6:].partition(".")[0]
        for name in _dispatch_get_registrations_for_dispatch_key("BackendSelect")
        if name.startswith("aten::")
    }
    names = vars(torch)
    found = [Factory(torch, name, _takes_tensors(name)) for name in sorted(ops.union(_BINDINGS)) if name in names]
    found += [Factory(torch.fft, name[4:], False) for name in sorted(ops) if name.startswith("fft_")]
    found += [Factory(torch, name, True) for name in names if name.endswith("_like")]
    found += [Factory(torch.Tensor, name, True) for name in vars(TensorBase) if name.partition("_")[0] == "new"]
    return found


def _takes_tensors(name: str) -> bool:
    return name in ("normal", "from_dlpack") or name.startswith("_")
