from __future__ import annotations

import torch
from torch import Tensor


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def decode(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Cast a float8 tensor by looking up each byte."""
    values = torch.arange(256, dtype=torch.uint8, device="cpu").view(tensor.dtype).to(dtype).to(tensor.device)
    return values.index_select(0, tensor.view(torch.uint8).int().reshape(-1)).view(tensor.shape)
