"""Rotary position embedding as in `flash_attn.layers.rotary`."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.standins import usage

__all__ = ["apply_rotary_emb", "apply_rotary_emb_func"]


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Rotate the first `2 * cos.shape[1]` features: in neighbouring pairs if interleaved, else half against half."""
    usage.count("flash_attn rotary embedding", "torch operations")
    if cu_seqlens is None:
        offsets = seqlen_offsets[:, None] if isinstance(seqlen_offsets, Tensor) else seqlen_offsets
        positions = torch.arange(x.shape[1], device=x.device) + offsets
    else:
        shifts = (seqlen_offsets - cu_seqlens[:-1]).repeat_interleave(cu_seqlens.diff())
        positions = torch.arange(len(x), device=x.device) + shifts
    if positions.numel() and int(positions.max()) >= len(cos):  # mps does not check indices
        raise ValueError(f"cos and sin cover {len(cos)} positions, and {int(positions.max()) + 1} are needed")
    dtype, width = torch.promote_types(x.dtype, torch.float32), 2 * cos.shape[1]
    cos, sin = cos[positions].unsqueeze(-2).to(dtype), sin[positions].unsqueeze(-2).to(dtype)
    pairs = x[..., :width].to(dtype, copy=True)
    first, second = pairs.unflatten(-1, (-1, 2)).unbind(-1) if interleaved else pairs.chunk(2, -1)
    turned = torch.stack([first * cos - second * sin, first * sin + second * cos], -1 if interleaved else -2)
    result = torch.cat([turned.flatten(-2).to(x.dtype), x[..., width:]], -1)
    return x.copy_(result) if inplace else result


apply_rotary_emb_func = apply_rotary_emb
