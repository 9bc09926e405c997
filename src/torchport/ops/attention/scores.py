"""The score matrix, a block of rows at a time, for tensors of (batch, head, position, feature)."""

from __future__ import annotations

import torch
from torch import Tensor

MAX_SCORES = 2**26  # held at once: programs written for fused kernels count on memory that is linear in length


def row_blocks(q: Tensor, k: Tensor) -> list[slice]:
    step = max(1, MAX_SCORES // max(1, q.shape[0] * q.shape[1] * k.shape[2]))
    return [slice(start, start + step) for start in range(0, max(1, q.shape[2]), step)]


def for_each_query_head(q: Tensor, shared: Tensor) -> Tensor:
    heads, shared_heads = q.shape[1], shared.shape[1]
    if heads % shared_heads:
        raise ValueError(f"the {shared_heads} key and value heads must divide the {heads} query heads")
    return shared if heads == shared_heads else shared.repeat_interleave(heads // shared_heads, 1)


def scale_for(q: Tensor, scale: float | None) -> float:
    return q.shape[-1] ** -0.5 if scale is None else scale


def scores_of(q: Tensor, k: Tensor, scale: float | None, softcap: float) -> Tensor:
    """In the precision that kernels accumulate in."""
    dtype = torch.promote_types(q.dtype, torch.float32)
    scores = q.to(dtype) @ k.to(dtype).transpose(2, 3) * scale_for(q, scale)
    return softcap * torch.tanh(scores / softcap) if softcap else scores
