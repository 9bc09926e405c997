"""`flash_attn.layers.rotary.RotaryEmbedding`. Subclasses read and fill its private tables, so they keep their names."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from torchport.standins import attention
from torchport.standins.flash_attn.rotary import apply_rotary_emb, apply_rotary_emb_kv_, apply_rotary_emb_qkv_

__all__ = ["RotaryEmbedding"]


class RotaryEmbedding(nn.Module):
    """With `scale_base` it is XPos: queries are scaled by a power of their position, and keys by its inverse."""

    inv_freq: Tensor
    scale: Tensor | None

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: Any = None,
        *,
        pos_idx_in_fp32: bool = True,
    ) -> None:
        """Releases up to 2.7 take `pos_idx_in_fp32`."""
        super().__init__()
        attention.refuse("flash_attn", **{"pos_idx_in_fp32=False": not pos_idx_in_fp32})
        self.dim, self.base, self.interleaved, self.scale_base = dim, float(base), interleaved, scale_base
        self.pos_idx_in_fp32 = pos_idx_in_fp32
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        scale = None if scale_base is None else (self._fractions(device) + 0.4) / 1.4
        self.register_buffer("scale", scale, persistent=False)
        self._seq_len_cached = 0
        self._cos_cached: Any = None
        self._sin_cached: Any = None
        self._cos_k_cached: Any = None
        self._sin_k_cached: Any = None

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Any:
        """Rotates in place. With `kv`, the first argument is the queries alone, and both are returned."""
        if max_seqlen is None:
            max_seqlen = qkv.shape[1] + int(seqlen_offset.max() if isinstance(seqlen_offset, Tensor) else seqlen_offset)
        self._update_cos_sin_cache(max_seqlen, device=qkv.device, dtype=qkv.dtype)
        for_queries = self._cos_cached, self._sin_cached
        for_keys = for_queries if self.scale is None else (self._cos_k_cached, self._sin_k_cached)
        if kv is None:
            return apply_rotary_emb_qkv_(qkv, *for_queries, *for_keys, self.interleaved, seqlen_offset, num_heads_q)
        q = apply_rotary_emb(qkv, *for_queries, self.interleaved, True, seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, *for_keys, self.interleaved, seqlen_offset)

    def _fractions(self, device: Any) -> Tensor:
        return torch.arange(0, self.dim, 2, dtype=torch.float32, device=device) / self.dim

    def _compute_inv_freq(self, device: Any = None) -> Tensor:
        return (self.base ** self._fractions(device)).reciprocal()

    def _update_cos_sin_cache(self, seqlen: int, device: Any = None, dtype: Any = None) -> None:
        table = self._cos_cached
        if table is not None and seqlen <= self._seq_len_cached and table.dtype == dtype:
            is_there = device is not None and table.device == table.new_empty(0, device=device).device
            if is_there and not (self.training and table.is_inference()):
                return
        self._seq_len_cached = seqlen
        # A model in half precision has rounded its buffer, which would shift the angles of late positions.
        frequencies = self.inv_freq if self.inv_freq.dtype == torch.float32 else self._compute_inv_freq(device)
        positions = torch.arange(seqlen, dtype=torch.float32, device=device)[:, None]
        cos, sin = (positions * frequencies).cos(), (positions * frequencies).sin()
        if self.scale is not None and self.scale_base is not None:
            growth = self.scale ** ((positions.to(self.scale.dtype) - seqlen // 2) / self.scale_base)
            self._cos_k_cached, self._sin_k_cached = (cos / growth).to(dtype), (sin / growth).to(dtype)
            cos, sin = cos * growth, sin * growth
        self._cos_cached, self._sin_cached = cos.to(dtype), sin.to(dtype)
