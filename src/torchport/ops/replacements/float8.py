"""Reading float8 tensors on a device that can only store their bytes."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.ops.replacements.table import replaces, require, row_blocks


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def decode(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Cast by looking each byte up in a table of the CPU's casts."""
    values = torch.arange(256, dtype=torch.uint8, device="cpu").view(tensor.dtype).to(dtype).to(tensor.device)
    codes = tensor.view(torch.uint8).reshape(-1)
    result = values.new_empty(len(codes))
    for block in row_blocks(len(codes), 1):  # an index is four times the size of a byte
        torch.index_select(values, 0, codes[block].int(), out=result[block])
    return result.view(tensor.shape)


@replaces("copy_")
def copy_(self: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    require(isinstance(source, Tensor))
    require(is_float8(source.dtype), source.dtype == self.dtype or not is_float8(self.dtype))
    if source.dtype != self.dtype:
        return self.copy_(decode(source, self.dtype))
    self.view(torch.uint8).copy_(source.view(torch.uint8))
    return self
