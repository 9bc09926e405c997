"""`mamba_ssm.modules.block`: add the residual, normalize, then mix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from torchport.standins.mamba.norms import RMSNorm, layer_norm_fn

Layer = Callable[[int], Any]


class Block(nn.Module):
    def __init__(
        self,
        dim: int,
        mixer_cls: Layer,
        mlp_cls: Layer,
        norm_cls: Layer = nn.LayerNorm,
        fused_add_norm: bool = False,
        residual_in_fp32: bool = False,
    ) -> None:
        super().__init__()
        self.residual_in_fp32, self.fused_add_norm = residual_in_fp32, fused_add_norm
        self.norm, self.mixer = norm_cls(dim), mixer_cls(dim)
        if fused_add_norm and not isinstance(self.norm, nn.LayerNorm | RMSNorm):
            raise ValueError(f"fused_add_norm needs a LayerNorm or an RMSNorm, not {type(self.norm).__name__}")
        if mlp_cls is not nn.Identity:
            self.norm2 = norm_cls(dim)
        self.mlp = None if mlp_cls is nn.Identity else mlp_cls(dim)

    def forward(
        self, hidden_states: Tensor, residual: Tensor | None = None, inference_params: Any = None, **mixer_kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        normalized, total = self._add_and_normalize(self.norm, hidden_states, residual)
        out = self.mixer(normalized, inference_params=inference_params, **mixer_kwargs)
        if self.mlp is None:
            return out, total
        normalized, total = self._add_and_normalize(self.norm2, out, total)
        return self.mlp(normalized), total

    def _add_and_normalize(self, norm: Any, x: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.fused_add_norm:
            options: Any = dict(residual_in_fp32=self.residual_in_fp32, is_rms_norm=isinstance(norm, RMSNorm))
            return layer_norm_fn(x, norm.weight, norm.bias, residual, eps=norm.eps, prenorm=True, **options)
        total = x if residual is None else x + residual
        return norm(total.to(norm.weight.dtype)), total.float() if self.residual_in_fp32 else total

    def allocate_inference_cache(self, batch_size: int, max_seqlen: int, dtype: Any = None, **kwargs: Any) -> Any:
        return self.mixer.allocate_inference_cache(batch_size, max_seqlen, dtype=dtype, **kwargs)
