"""Matrix products in dtypes that the device cannot multiply, and the matrix exponential."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from torchport.ops.replacements.float8 import decode, is_float8
from torchport.ops.replacements.table import replaces, require, require_floats, row_blocks

_EXACT_INT8_TERMS = 1024  # this many products of two int8 sum to at most 2**24, which float32 holds exactly
_TAYLOR_DEGREE, _TAYLOR_RADIUS = 14, 2.0  # the first term left out is below float32's precision


@replaces("mm", "bmm")
def integer_product(self: Tensor, other: Tensor) -> Tensor:
    require(not (self.is_floating_point() or self.is_complex()), self.dtype == other.dtype != torch.bool)
    require(self.dim() == other.dim() >= 2, self.numel())
    require(self.shape[:-2] == other.shape[:-2], self.shape[-1] == other.shape[-2])
    blocks = row_blocks(self.shape[-2], other.numel())
    return torch.cat([(self[..., rows, :, None] * other[..., None, :, :]).sum(-2) for rows in blocks], -2).to(
        self.dtype
    )


@replaces("linear")
def integer_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    require(weight.dim() == 2, bias is None or bias.dtype == input.dtype)
    result = integer_product(input.reshape(-1, input.shape[-1]), weight.T).view(*input.shape[:-1], len(weight))
    return result if bias is None else result + bias


@replaces("_int_mm")
def int8_product(self: Tensor, other: Tensor) -> Tensor:
    require(self.dtype == other.dtype == torch.int8, self.dim() == other.dim() == 2)
    require(self.shape[1] == other.shape[0])
    result = torch.zeros(self.shape[0], other.shape[1], dtype=torch.int32, device=self.device)
    for left, right in zip(self.split(_EXACT_INT8_TERMS, 1), other.split(_EXACT_INT8_TERMS), strict=True):
        result += (left.float() @ right.float()).int()
    return result


@replaces("_scaled_mm")
def scaled_product(
    self: Tensor,
    other: Tensor,
    scale: Tensor,
    other_scale: Tensor,
    bias: Tensor | None = None,
    result_scale: Tensor | None = None,
    dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """For one scale a tensor, or one a row and column."""
    require(is_float8(self.dtype), is_float8(other.dtype), self.dim() == other.dim() == 2, result_scale is None)
    require(dtype in (torch.float32, torch.float16, torch.bfloat16), scale.dtype == other_scale.dtype == torch.float32)
    by_rows = scale.shape == (len(self), 1) and other_scale.shape == (1, other.shape[1])
    require(by_rows or scale.numel() == other_scale.numel() == 1, bias is None or bias.numel() == other.shape[1])
    result = (decode(self, torch.float32) @ decode(other, torch.float32)) * scale * other_scale
    return (result if bias is None else result + bias.reshape(-1)).to(dtype)


@replaces("linalg_matrix_exp")
def matrix_exp(self: Tensor) -> Tensor:
    """Scaling and squaring round a Taylor series; each matrix of a batch is scaled by its own norm."""
    require_floats(self)
    require(self.dtype == torch.float32, self.dim() >= 2)
    require(self.shape[-1] == self.shape[-2] > 1)
    batch = self.reshape(-1, *self.shape[-2:])
    squarings = (batch.abs().sum(1).amax(1) / _TAYLOR_RADIUS).log2().ceil().clamp(min=0)[:, None, None]
    most = squarings.max().item()
    require(math.isfinite(most))
    scaled = batch * torch.exp2(-squarings)
    result = identity = torch.eye(batch.shape[1], dtype=self.dtype, device=self.device).expand(batch.shape)
    for degree in range(_TAYLOR_DEGREE, 0, -1):
        result = torch.baddbmm(identity, scaled, result, alpha=1 / degree)
    for done in range(int(most)):
        result = torch.where(squarings > done, result @ result, result)
    return result.view(self.shape)
