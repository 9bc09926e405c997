"""`torchport.to_numpy`: NumPy arrays from tensors of any kind."""

from __future__ import annotations

from typing import Any

import torch

from torchport.compat.containers import NOT_A_LEAF, map_leaves
from torchport.core.errors import UsageError

_NUMPY_HAS = (torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128)


def to_numpy(thing: Any) -> Any:
    """Replace each tensor in `thing` with an array of its values. Containers keep their types.

    A dtype that NumPy lacks is widened without loss. The array of a plain CPU tensor shares its memory.
    """
    return map_leaves(thing, lambda item, path: _array(item, path) if isinstance(item, torch.Tensor) else NOT_A_LEAF)


def _array(tensor: torch.Tensor, path: str) -> Any:
    if tensor.is_meta:
        where = f" at {path}" if path else ""
        raise UsageError(f"the tensor{where} is on the meta device and has no values. Load or initialize it first.")
    tensor = tensor.detach().cpu()  # first, because the device may lack the conversions below
    if tensor.is_nested:
        return [_array(part, path) for part in tensor.unbind()]
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if (tensor.is_floating_point() or tensor.is_complex()) and tensor.dtype not in _NUMPY_HAS:
        tensor = tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
    return tensor.resolve_conj().resolve_neg().numpy()
