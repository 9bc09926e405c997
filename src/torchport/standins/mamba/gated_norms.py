"""`mamba_ssm.ops.triton.layernorm_gated`: norms over groups of channels, with a SiLU gate before or after."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchport.standins import usage
from torchport.standins.operands import require_shape, wide

__all__ = ["LayerNorm", "RMSNorm", "layernorm_fn", "rmsnorm_fn"]


def layernorm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
    is_rms_norm: bool = False,
) -> Tensor:
    usage.count("mamba_ssm's gated norms", "torch operations")
    require_shape("z", z, tuple(x.shape))
    require_shape("weight", weight, (x.shape[-1],))
    require_shape("bias", bias, (x.shape[-1],))
    out, size = wide(x), group_size or x.shape[-1]
    if z is not None and not norm_before_gate:
        out = out * F.silu(wide(z))
    normalize: Any = F.rms_norm if is_rms_norm else F.layer_norm
    out = normalize(out.unflatten(-1, (-1, size)), (size,), eps=eps).flatten(-2) * weight
    out = out if bias is None else out + bias
    if z is not None and norm_before_gate:
        out = out * F.silu(wide(z))
    return out.to(x.dtype)


def rmsnorm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
) -> Tensor:
    return layernorm_fn(x, weight, bias, z, eps, group_size, norm_before_gate, is_rms_norm=True)


class _GatedNorm(nn.Module):
    _is_rms: bool
    bias: nn.Parameter | None

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        group_size: int | None = None,
        norm_before_gate: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps, self.group_size, self.norm_before_gate = eps, group_size, norm_before_gate
        self.weight = nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None if self._is_rms else nn.Parameter(torch.zeros_like(self.weight)))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        options = self.eps, self.group_size, self.norm_before_gate, self._is_rms
        return layernorm_fn(x, self.weight, self.bias, z, *options)


class LayerNorm(_GatedNorm):
    _is_rms = False


class RMSNorm(_GatedNorm):
    _is_rms = True
