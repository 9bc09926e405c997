"""What fused kernels do with their operands: check shapes, compute in float32, and keep an input's layout."""

from __future__ import annotations

import torch
from torch import Tensor


def wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def stored_like(template: Tensor, value: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`value` with the template's dtype and order of strides, on which a caller's `view` may rely."""
    return torch.empty_like(template, dtype=dtype).copy_(value)


def require_shape(name: str, tensor: Tensor | None, *shapes: tuple[int, ...]) -> None:
    """Refuse what the kernel refuses, and torch's ops would broadcast."""
    if tensor is not None and tuple(tensor.shape) not in shapes:
        raise ValueError(f"{name} must have the shape {' or '.join(map(str, shapes))}, not {tuple(tensor.shape)}")
