"""`flash_attn.ops.layer_norm` and `flash_attn.ops.rms_norm`, the older interface to the fused norms."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn

from torchport.ops.replacements.table import widened
from torchport.standins.flash_attn.norms import layer_norm_fn


def _dropout_add_norm(
    is_rms_norm: bool,
    x0: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    dropout_p: float,
    epsilon: float,
    rowscale: Tensor | None = None,
    layerscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    return_dropout_mask: bool = False,
) -> Any:
    """The norm; then, if asked for, the sum (`prenorm`) and the dropout mask."""
    scaled = x0 if layerscale is None else widened(x0) * layerscale
    out, total, mask, _ = layer_norm_fn(
        scaled,
        weight,
        bias,
        residual,
        eps=epsilon,
        dropout_p=dropout_p,
        rowscale=rowscale,
        prenorm=True,
        residual_in_fp32=residual_in_fp32,
        is_rms_norm=is_rms_norm,
        return_dropout_mask=True,
        out_dtype=x0.dtype,
    )
    results = [out]
    if prenorm:
        results.append(total if residual is not None or residual_in_fp32 else total.to(x0.dtype))
    if return_dropout_mask:
        results.append(_as_bytes(mask, x0))
    return out if len(results) == 1 else tuple(results)


def _dropout_add_two_norms(
    is_rms_norm: bool,
    x0: Tensor,
    x1: Tensor | None,
    residual: Tensor | None,
    weight0: Tensor,
    bias0: Tensor | None,
    weight1: Tensor | None,
    bias1: Tensor | None,
    dropout_p: float,
    epsilon: float,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    return_dropout_mask: bool = False,
) -> tuple[Tensor | None, ...]:
    """Both norms, the second None without `weight1`; then, if asked for, the sum and both dropout masks."""
    first, *second, total, mask0, mask1 = layer_norm_fn(
        x0,
        weight0,
        bias0,
        residual,
        x1,
        weight1,
        bias1,
        epsilon,
        dropout_p,
        prenorm=True,
        residual_in_fp32=residual_in_fp32,
        is_rms_norm=is_rms_norm,
        return_dropout_mask=True,
    )
    masks = [_as_bytes(mask0, x0), _as_bytes(mask1, x0)] if return_dropout_mask else []
    return first, *(second or [None]), *([total] if prenorm else []), *masks


dropout_add_layer_norm = functools.partial(_dropout_add_norm, False)
dropout_add_rms_norm = functools.partial(_dropout_add_norm, True)
dropout_add_layer_norm_parallel_residual = functools.partial(_dropout_add_two_norms, False)
dropout_add_rms_norm_parallel_residual = functools.partial(_dropout_add_two_norms, True)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
    return layer_norm_fn(x, weight, bias, eps=epsilon)


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    return layer_norm_fn(x, weight, None, eps=epsilon, is_rms_norm=True)


class RMSNorm(nn.Module):
    def __init__(self, hidden_size: int, eps: float = 1e-5, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.eps, self.weight = eps, nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None)

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, self.eps)


class _DropoutAddNorm(nn.Module):
    _is_rms_norm: bool
    bias: Tensor | None

    def __init__(
        self,
        hidden_size: int,
        prenorm: bool = False,
        p: float = 0.0,
        eps: float = 1e-5,
        residual_in_fp32: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.prenorm, self.p, self.eps, self.residual_in_fp32 = prenorm, p, eps, residual_in_fp32
        self.weight = nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None if self._is_rms_norm else nn.Parameter(torch.zeros_like(self.weight)))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x0: Tensor, residual: Tensor | None = None) -> Any:
        operands = x0, residual, self.weight, self.bias, self.p if self.training else 0.0, self.eps
        return _dropout_add_norm(self._is_rms_norm, *operands, None, None, self.prenorm, self.residual_in_fp32)


class DropoutAddLayerNorm(_DropoutAddNorm):
    _is_rms_norm = False


class DropoutAddRMSNorm(_DropoutAddNorm):
    _is_rms_norm = True


def _as_bytes(mask: Tensor | None, like: Tensor) -> Tensor:
    return torch.ones_like(like, dtype=torch.uint8) if mask is None else mask.to(torch.uint8)
