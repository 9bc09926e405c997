"""`flash_attn.modules.mha.MHA`, with the names and the order of initialisation of the real one's parameters."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from torchport.standins import attention
from torchport.standins.flash_attn.inner_attention import (
    CrossAttention,
    FlashCrossAttention,
    FlashSelfAttention,
    SelfAttention,
)
from torchport.standins.flash_attn.interface import flash_attn_with_kvcache
from torchport.standins.flash_attn.rotary_layer import RotaryEmbedding

__all__ = ["MHA", "get_alibi_slopes"]


def get_alibi_slopes(nheads: int) -> list[float]:
    """2 ** (-8i / n) for a power of two. Further heads get the slopes between those."""
    whole = 1 << nheads.bit_length() - 1
    steps = [*range(1, whole + 1), *(extra + 0.5 for extra in range(nheads - whole))]
    return [2 ** (-8 * step / whole) for step in steps]


class MHA(nn.Module):
    """`fused_bias_fc` chooses only between CUDA's kernels."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        num_heads_kv: int | None = None,
        cross_attn: bool = False,
        qkv_proj_bias: bool = True,
        out_proj_bias: bool = True,
        dropout: float = 0.0,
        softmax_scale: float | None = None,
        causal: bool = False,
        layer_idx: int | None = None,
        dwconv: bool = False,
        rotary_emb_dim: int = 0,
        rotary_emb_base: float = 10000.0,
        rotary_emb_scale_base: float | None = None,
        rotary_emb_interleaved: bool = False,
        use_alibi: bool = False,
        window_size: tuple[int, int] = (-1, -1),
        fused_bias_fc: bool = False,
        use_flash_attn: bool = False,
        return_residual: bool = False,
        checkpointing: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        attention.refuse("flash_attn", dwconv=bool(dwconv))
        self.embed_dim, self.num_heads, self.num_heads_kv = embed_dim, num_heads, num_heads_kv or num_heads
        if embed_dim % num_heads or num_heads % self.num_heads_kv:
            raise ValueError("num_heads must divide embed_dim, and num_heads_kv must divide num_heads")
        if not use_flash_attn and (use_alibi or tuple(window_size) != (-1, -1)):
            raise ValueError("use_alibi and window_size need use_flash_attn=True")
        self.head_dim, self.cross_attn, self.causal = embed_dim // num_heads, cross_attn, causal
        self.layer_idx, self.dwconv, self.rotary_emb_dim = layer_idx, dwconv, rotary_emb_dim
        self.use_flash_attn, self.return_residual, self.checkpointing = use_flash_attn, return_residual, checkpointing
        if rotary_emb_dim:
            rotary = rotary_emb_dim, rotary_emb_base, rotary_emb_interleaved, rotary_emb_scale_base
            self.rotary_emb = RotaryEmbedding(*rotary, device)
        kv_dim = 2 * self.num_heads_kv * self.head_dim
        if cross_attn:
            self.Wq = nn.Linear(embed_dim, embed_dim, qkv_proj_bias, device, dtype)
            self.Wkv = nn.Linear(embed_dim, kv_dim, qkv_proj_bias, device, dtype)
        else:
            self.Wqkv = nn.Linear(embed_dim, embed_dim + kv_dim, qkv_proj_bias, device, dtype)
        inner: dict[str, Any] = {"causal": causal, "softmax_scale": softmax_scale, "attention_dropout": dropout}
        if use_flash_attn:
            slopes = torch.tensor(get_alibi_slopes(num_heads), device=device) if use_alibi else None
            inner |= {"window_size": window_size, "alibi_slopes": slopes}
        self.inner_attn = (FlashSelfAttention if use_flash_attn else SelfAttention)(**inner)
        self.inner_cross_attn = (FlashCrossAttention if use_flash_attn else CrossAttention)(**inner)
        self.out_proj = nn.Linear(embed_dim, embed_dim, out_proj_bias, device, dtype)

    def allocate_inference_cache(self, batch_size: int, max_seqlen: int, dtype: Any = None) -> Tensor:
        return self.out_proj.weight.new_empty(batch_size, max_seqlen, 2, self.num_heads_kv, self.head_dim, dtype=dtype)

    def forward(
        self,
        x: Tensor,
        x_kv: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        max_seqlen: int | None = None,
        mixer_subset: Any = None,
        inference_params: Any = None,
        **kwargs: Any,
    ) -> Any:
        self._check(x_kv, key_padding_mask, cu_seqlens, mixer_subset, inference_params)
        if self.cross_attn:
            q, kv = self.Wq(x if mixer_subset is None else x[:, mixer_subset]), self.Wkv(x if x_kv is None else x_kv)
        else:
            projected = self.Wqkv(x)
            q, kv = projected[..., : self.embed_dim], projected[..., self.embed_dim :]
        q, kv = q.unflatten(-1, (-1, self.head_dim)), kv.unflatten(-1, (2, -1, self.head_dim))
        if inference_params is not None:
            context = self._decode(q, kv, inference_params)
        else:
            if self.rotary_emb_dim:
                q, kv = self.rotary_emb(q.clone(), kv.clone())
            if self.use_flash_attn:
                kwargs |= {"cu_seqlens": cu_seqlens, "max_seqlen": max_seqlen}
            else:
                kwargs["key_padding_mask"] = key_padding_mask
            layer: nn.Module = self.inner_cross_attn
            inputs = [q, kv]
            if not self.cross_attn and self.num_heads_kv == self.num_heads:
                layer, inputs = self.inner_attn, [torch.cat([q.unsqueeze(-3), kv], -3)]
            if self.checkpointing:
                context = checkpoint(layer, *inputs, use_reentrant=False, **kwargs)
            else:
                context = layer(*inputs, **kwargs)
        out = self.out_proj(context.flatten(-2))
        return (out, x) if self.return_residual else out

    def _check(self, x_kv: Any, key_padding_mask: Any, cu_seqlens: Any, mixer_subset: Any, state: Any) -> None:
        if not self.cross_attn and (x_kv is not None or mixer_subset is not None):
            raise ValueError("x_kv and mixer_subset need cross_attn=True")
        if key_padding_mask is not None and (self.use_flash_attn or state is not None):
            raise ValueError("key_padding_mask needs use_flash_attn=False, and no inference_params")
        if cu_seqlens is not None and (not self.use_flash_attn or self.rotary_emb_dim or state is not None):
            raise ValueError("cu_seqlens needs use_flash_attn=True, no rotary embedding and no inference_params")

    def _decode(self, q: Tensor, kv: Tensor, state: Any) -> Tensor:
        if self.layer_idx is None:
            raise ValueError("inference_params needs a layer_idx in the constructor")
        if self.layer_idx not in state.key_value_memory_dict:
            cache = self.allocate_inference_cache(state.max_batch_size, state.max_seqlen, kv.dtype)
            state.key_value_memory_dict[self.layer_idx] = cache
        cache = state.key_value_memory_dict[self.layer_idx][state.batch_size_offset :][: len(q)]
        filled = state.seqlen_offset
        if filled and state.lengths_per_sample is not None:
            filled = state.lengths_per_sample[: len(q)]
        if self.rotary_emb_dim:
            q, kv = self.rotary_emb(q.clone(), kv.clone(), seqlen_offset=filled, max_seqlen=state.max_seqlen)
        inner, slopes = self.inner_cross_attn, getattr(self.inner_cross_attn, "alibi_slopes", None)
        return flash_attn_with_kvcache(
            q,
            cache[:, :, 0],
            cache[:, :, 1],
            kv[:, :, 0],
            kv[:, :, 1],
            cache_seqlens=filled,
            softmax_scale=inner.softmax_scale,
            causal=inner.causal,
            window_size=getattr(inner, "window_size", (-1, -1)),
            alibi_slopes=None if slopes is None else slopes.float(),
        )
