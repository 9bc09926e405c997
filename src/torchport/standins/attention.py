"""Attention with the masks and biases that fused CUDA kernels offer, on tensors of (batch, head, position, feature)."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_SCORES = 2**26  # held at once: programs written for fused kernels count on memory that is linear in length

# The rows of the score matrix, as a slice -> what to add to them; -inf hides a key.
Bias = Callable[[slice], Tensor]


def attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Bias | None, scale: float | None, dropout: float, softcap: float = 0.0
) -> Tensor:
    """A query that may see no key gets zeros."""
    # Contiguous, because mps has given wrong attention for permuted inputs.
    k, v = _for_each_query_head(q, k).contiguous(), _for_each_query_head(q, v).contiguous()
    if not q.numel() or not k.shape[2]:
        return (q @ k.transpose(2, 3)) @ v  # empty or zeros, and still part of the graph
    parts = []
    for rows in _row_blocks(q, k):
        mask = hidden = None
        if bias is not None:
            mask = bias(rows)
            hidden = (mask == -torch.inf).all(-1, keepdim=True)
            mask = mask.masked_fill(hidden, 0)  # a softmax of nothing but -inf is NaN on some devices
        if softcap or (mask is not None and mask.dtype != q.dtype):  # half precision would round such a bias
            with torch.autocast(q.device.type, enabled=False):
                weights = _scores(q[:, :, rows], k, mask, scale, softcap).softmax(-1)
                part = F.dropout(weights, dropout) @ v.to(weights.dtype)
        else:
            part = F.scaled_dot_product_attention(q[:, :, rows].contiguous(), k, v, mask, dropout, scale=scale)
        parts.append(part if hidden is None else part.masked_fill(hidden, 0))
    return (parts[0] if len(parts) == 1 else torch.cat(parts, 2)).to(q.dtype)


@torch.no_grad()
def log_sum_exp(q: Tensor, k: Tensor, bias: Bias | None, scale: float | None, softcap: float) -> Tensor:
    """The logarithm of each query's softmax denominator."""
    k = _for_each_query_head(q, k)
    with torch.autocast(q.device.type, enabled=False):
        blocks = (_scores(q[:, :, rows], k, bias(rows) if bias else None, scale, softcap) for rows in _row_blocks(q, k))
        return torch.cat([scores.logsumexp(-1) for scores in blocks], 2)


def hide(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    """The bias that hides the keys marked True."""
    return torch.zeros_like(hidden, dtype=dtype).masked_fill(hidden, -torch.inf)


def _for_each_query_head(q: Tensor, shared: Tensor) -> Tensor:
    heads, shared_heads = q.shape[1], shared.shape[1]
    if heads % shared_heads:
        raise ValueError(f"the {shared_heads} key and value heads must divide the {heads} query heads")
    return shared if heads == shared_heads else shared.repeat_interleave(heads // shared_heads, 1)


def _row_blocks(q: Tensor, k: Tensor) -> list[slice]:
    step = max(1, MAX_SCORES // max(1, q.shape[0] * q.shape[1] * k.shape[2]))
    return [slice(start, start + step) for start in range(0, max(1, q.shape[2]), step)]


def _scores(q: Tensor, k: Tensor, mask: Tensor | None, scale: float | None, softcap: float) -> Tensor:
    dtype = torch.promote_types(q.dtype, torch.float32)
    scores = q.to(dtype) @ k.to(dtype).transpose(2, 3) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    return scores if mask is None else scores + mask
