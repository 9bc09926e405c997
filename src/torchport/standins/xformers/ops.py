"""`xformers.ops.memory_efficient_attention` of xformers 0.0.20 to 0.0.32, from its documented behaviour."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.standins import attention, usage
from torchport.standins.xformers.biases import AttentionBias

__version__ = "0.0.32+torchport"
__all__ = [
    "MemoryEfficientAttentionCutlassOp",
    "MemoryEfficientAttentionFlashAttentionOp",
    "memory_efficient_attention",
    "memory_efficient_attention_forward",
    "unbind",
]

# A choice of forward and backward kernels, in which None means "any".
MemoryEfficientAttentionCutlassOp = MemoryEfficientAttentionFlashAttentionOp = (None, None)


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | AttentionBias | None = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """Tensors are (batch, position, feature), with a head axis, or group and head axes, before the last."""
    usage.count("xformers.ops.memory_efficient_attention", "scaled_dot_product_attention")
    if not (3 <= query.dim() == key.dim() == value.dim() <= 5):
        shapes = ", ".join(str(tuple(each.shape)) for each in (query, key, value))
        raise ValueError(f"query, key and value must all be BMK, BMHK or BMGHK, not {shapes}")
    if attn_bias is not None and not isinstance(attn_bias, Tensor | AttentionBias):
        raise TypeError(f"attn_bias must be a tensor or an AttentionBias, not {type(attn_bias).__name__}")
    heads = query.shape[2:-1]
    q, k, v = (_heads_first(each, heads) for each in (query, key, value))
    if isinstance(attn_bias, AttentionBias):
        k, v = attn_bias.without_padding(k), attn_bias.without_padding(v)

    def bias(rows: slice) -> Tensor:
        if isinstance(attn_bias, AttentionBias):
            added = attn_bias.rows(rows, q.shape[2], k.shape[2], q.dtype, q.device)
        else:
            assert attn_bias is not None
            added = attn_bias.expand(*attn_bias.shape[:-2], q.shape[2], k.shape[2])[..., rows, :]
        if added.dim() == 2:
            return added
        return added.expand(len(q), *heads, -1, -1).reshape(*q.shape[:2], *added.shape[-2:])

    out = attention.attend(q, k, v, None if attn_bias is None else bias, scale, p)
    return out.transpose(1, 2).reshape(*query.shape[:-1], value.shape[-1]).contiguous().to(output_dtype or query.dtype)


memory_efficient_attention_forward = memory_efficient_attention


def unbind(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    return x.unbind(dim)


def _heads_first(x: Tensor, heads: torch.Size) -> Tensor:
    x = x.expand(*x.shape[:2], *heads, x.shape[-1])
    return x.reshape(*x.shape[:2], heads.numel(), x.shape[-1]).transpose(1, 2)
