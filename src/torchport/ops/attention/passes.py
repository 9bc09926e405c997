"""Attention's two passes as separate calls, without autograd, for tensors of (batch, position, head, feature).

The logsumexp, as (batch, head, position), is all that passes between them. The backward pass uses the one that it is
given: ring attention passes that of the whole sequence with one part of the keys.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from torchport.ops.attention.scores import for_each_query_head, row_blocks, scale_for, scores_of
from torchport.ops.attention.scoring import Scoring

_SEED_BITS = 24  # in each half of a seed, because some devices make their integers from float32


def draw_seed(like: Tensor, dropout: float) -> Tensor:
    """Two integers from which both passes make the same dropout mask."""
    if not dropout:
        return torch.zeros(2, dtype=torch.int64, device=like.device)
    return torch.randint(2**_SEED_BITS, (2,), device=like.device)


def dropout_stream(seed: Tensor | None, like: Tensor, dropout: float) -> torch.Generator | None:
    if not dropout:
        return None
    if seed is None:
        raise ValueError("with dropout, the backward pass needs the random state that the forward pass returned")
    high, low = seed.view(torch.int64).tolist()
    return torch.Generator(like.device).manual_seed(high << _SEED_BITS | low)


@torch.no_grad()
def forward(
    q: Tensor, k: Tensor, v: Tensor, scoring: Scoring, stream: torch.Generator | None = None, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The result and the logsumexp. A query that sees no key gets zeros, and -inf."""
    dtype, (q, k, v) = q.dtype, _widened(q, k, v)
    k, v = for_each_query_head(q, k), for_each_query_head(q, v)
    out, totals = q.new_zeros(*q.shape[:3], v.shape[3]), q.new_full(q.shape[:3], -torch.inf)
    with torch.autocast(q.device.type, enabled=False):
        for rows, _, scores in _blocks(q, k, scoring, bias):
            totals[:, :, rows] = total = scores.logsumexp(-1)
            weights = _weights(scores, total)
            out[:, :, rows] = (weights if stream is None else weights * _kept(weights, scoring.dropout, stream)) @ v
    return _restored(out, dtype), totals


@torch.no_grad()
def log_sum_exp(q: Tensor, k: Tensor, scoring: Scoring) -> Tensor:
    q, k = _widened(q, k)
    totals = q.new_full(q.shape[:3], -torch.inf)
    with torch.autocast(q.device.type, enabled=False):
        for rows, _, scores in _blocks(q, for_each_query_head(q, k), scoring, None):
            totals[:, :, rows] = scores.logsumexp(-1)
    return totals


@torch.no_grad()
def backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    totals: Tensor,
    scoring: Scoring,
    stream: torch.Generator | None = None,
    bias: Tensor | None = None,
    grad_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `q`, `k` and `v`. That of each score is written to `grad_bias`."""
    dtype, shared_heads, (grad, q, k, v, out) = q.dtype, k.shape[2], _widened(grad, q, k, v, out)
    if totals.shape != q.shape[:3]:
        raise ValueError(f"the logsumexp must have the shape {tuple(q.shape[:3])}, not {tuple(totals.shape)}")
    k, v = for_each_query_head(q, k), for_each_query_head(q, v)
    grad_q, grad_k, grad_v = torch.zeros_like(q), torch.zeros_like(k), torch.zeros_like(v)
    mean_grad, scale = (grad * out).sum(-1, keepdim=True), scale_for(q, scoring.scale)
    with torch.autocast(q.device.type, enabled=False):
        for rows, capped, scores in _blocks(q, k, scoring, bias):
            weights, grad_weights = _weights(scores, totals[:, :, rows]), grad[:, :, rows] @ v.mT
            used = weights
            if stream is not None:
                kept = _kept(weights, scoring.dropout, stream)
                used, grad_weights = weights * kept, grad_weights * kept
            grad_v += used.mT @ grad[:, :, rows]
            grad_scores = weights * (grad_weights - mean_grad[:, :, rows])
            if grad_bias is not None:
                grad_bias[:, :, rows] = grad_scores
            if scoring.softcap:
                grad_scores *= 1 - (capped / scoring.softcap).square()
            grad_q[:, :, rows] = grad_scores @ k * scale
            grad_k += grad_scores.mT @ q[:, :, rows] * scale
    grad_k, grad_v = (each.unflatten(1, (shared_heads, q.shape[1] // shared_heads)).sum(2) for each in (grad_k, grad_v))
    return _restored(grad_q, dtype), _restored(grad_k, dtype), _restored(grad_v, dtype)


def _blocks(q: Tensor, k: Tensor, scoring: Scoring, bias: Tensor | None) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Each block's rows, and its scores before and after masks and biases."""
    queries, keys = q.shape[2], k.shape[2]
    for rows in row_blocks(q, k) if q.numel() and keys else ():
        scores = capped = scores_of(q[:, :, rows], k, scoring.scale, scoring.softcap)
        if scoring.has_bias:
            scores = scores + scoring.bias(rows, queries, keys, q)
        if bias is not None:
            scores = scores + bias.expand(*q.shape[:3], keys)[:, :, rows]
        yield rows, capped, scores


def _weights(scores: Tensor, totals: Tensor) -> Tensor:
    return (scores - totals.masked_fill(totals == -torch.inf, torch.inf)[..., None]).exp()


def _kept(weights: Tensor, dropout: float, stream: torch.Generator) -> Tensor:
    chances = torch.rand(weights.shape, generator=stream, device=weights.device)
    return (chances >= dropout).to(weights.dtype) / (1 - dropout if dropout < 1 else 1)


def _widened(*tensors: Tensor) -> list[Tensor]:
    return [each.transpose(1, 2).contiguous().to(torch.promote_types(each.dtype, torch.float32)) for each in tensors]


def _restored(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype).transpose(1, 2).contiguous()
