"""`flash_attn.ops.triton.layer_norm`: dropout, a residual sum and a norm, all computed in float32."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchport.ops.replacements.table import widened
from torchport.standins import usage

__all__ = ["RMSNorm", "layer_norm_fn", "layer_norm_linear_fn", "rms_norm_fn"]


def layer_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> Any:
    """The norm; then, if asked for, a second one with `weight1`, the sum (`prenorm`), and the masks of `x` and `x1`."""
    usage.count("the fused norms of flash_attn and mamba_ssm", "torch operations")
    if x1 is not None and rowscale is not None:
        raise ValueError("rowscale cannot be combined with x1")
    total, mask = _dropped(
        widened(x) if rowscale is None else widened(x) * rowscale.reshape(*x.shape[:-1], 1), dropout_p
    )
    mask1 = None
    if x1 is not None:
        addend, mask1 = _dropped(widened(x1), dropout_p)
        total = total + addend
    if residual is not None:
        total = total + residual
    centred = total if is_rms_norm else total - total.mean(-1, keepdim=True)
    normalised = centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt()

    def affine(weight: Tensor, bias: Tensor | None) -> Tensor:
        scaled = normalised * (widened(weight) + 1 if zero_centered_weight else weight)
        return (scaled if bias is None else scaled + bias).to(out_dtype or (x if out is None else out).dtype)

    results: list[Tensor | None] = [_stored(out, affine(weight, bias))]
    if weight1 is not None:
        results.append(affine(weight1, bias1))
    if prenorm or residual_out is not None:
        dtype = residual.dtype if residual is not None else torch.float32 if residual_in_fp32 else x.dtype
        results += [_stored(residual_out, total.to(dtype))][: bool(prenorm)]
    if return_dropout_mask:
        results += [mask, mask1]
    return results[0] if len(results) == 1 else tuple(results)


def rms_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> Any:
    operands = x, weight, bias, residual, x1, weight1, bias1
    options = eps, dropout_p, rowscale, prenorm, residual_in_fp32, zero_centered_weight
    return layer_norm_fn(*operands, *options, True, return_dropout_mask, out_dtype, out, residual_out)


def layer_norm_linear_fn(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    residual: Tensor | None = None,
    eps: float = 1e-6,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
) -> Any:
    options: Any = {"eps": eps, "prenorm": True, "residual_in_fp32": residual_in_fp32, "is_rms_norm": is_rms_norm}
    normalised, total = layer_norm_fn(x, norm_weight, norm_bias, residual, **options)
    out = F.linear(normalised, linear_weight.to(x.dtype), None if linear_bias is None else linear_bias.to(x.dtype))
    return (out, total) if prenorm else out


class RMSNorm(nn.Module):
    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        dropout_p: float = 0.0,
        zero_centered_weight: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps, self.zero_centered_weight = eps, zero_centered_weight
        self.drop = nn.Dropout(dropout_p) if dropout_p else None
        self.weight = nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype))
        self.bias: Tensor | None
        self.register_parameter("bias", None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.weight, 0 if self.zero_centered_weight else 1)

    def forward(
        self, x: Tensor, residual: Tensor | None = None, prenorm: bool = False, residual_in_fp32: bool = False
    ) -> Any:
        return rms_norm_fn(
            x,
            self.weight,
            self.bias,
            residual,
            eps=self.eps,
            dropout_p=self.drop.p if self.drop and self.training else 0.0,
            prenorm=prenorm,
            residual_in_fp32=residual_in_fp32,
            zero_centered_weight=self.zero_centered_weight,
        )


def _dropped(x: Tensor, chance: float) -> tuple[Tensor, Tensor | None]:
    if not chance:
        return x, None
    kept = torch.rand_like(x) >= chance
    return x * kept / (1 - chance if chance < 1 else 1), kept


def _stored(target: Tensor | None, value: Tensor) -> Tensor:
    if target is not None:
        target.detach().copy_(value.detach().reshape(target.shape))
    return value
