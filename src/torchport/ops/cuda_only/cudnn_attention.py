"""torch's private cuDNN attention ops. Causal masks start top left, and the logsumexp has a last axis of size 1."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.ops.attention import packing, passes
from torchport.ops.attention.packing import Packing
from torchport.ops.attention.scoring import Scoring
from torchport.ops.cuda_only.flash_attention import laid_out_as, refuse, swap_heads


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    starts_q: Tensor | None,
    starts_k: Tensor | None,
    max_q: int,
    max_k: int,
    wants_totals: bool,
    dropout: float = 0.0,
    causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
    **cache: Tensor | None,
) -> tuple[Any, ...]:
    """Tensors are (batch, head, position, feature), or (token, head, feature) with `starts_q`."""
    refuse(return_debug_mask=return_debug_mask, **{name: each is not None for name, each in cache.items()})
    scoring, seed = Scoring(scale, causal, dropout=dropout, from_top_left=True), passes.draw_seed(query, dropout)
    stream = passes.dropout_stream(seed, query, dropout)
    if starts_q is None or starts_k is None:
        q, k, v = swap_heads(query, key, value)
        out, totals = passes.forward(q, k, v, scoring, stream, _for_each_head(bias))
        out, totals, starts = out.transpose(1, 2), totals[..., None], [None, None]
    else:
        refuse(**{"a bias with cum_seq_q": bias is not None})
        memories = packing.keys_and_values(key, value, starts_k)
        out, totals = packing.forward(query, Packing(starts_q, len(query)), memories, scoring, stream)
        totals, starts = totals.T.contiguous()[..., None], [starts_q.clone(), starts_k.clone()]  # type: ignore[list-item]
    random = seed[0].clone(), seed[1].clone()
    return laid_out_as(query, out), totals if wants_totals else None, *starts, max_q, max_k, *random, None


def dense(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    return forward(query, key, value, bias, None, None, query.shape[2], key.shape[2], *args, **kwargs)


def backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    totals: Tensor | None,
    seed: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    starts_q: Tensor | None,
    starts_k: Tensor | None,
    max_q: int,
    max_k: int,
    dropout: float,
    causal: bool,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    if totals is None:
        raise RuntimeError("attention's gradients need the logsumexp: pass compute_log_sumexp=True to the forward op")
    scoring, totals = Scoring(scale, causal, dropout=dropout, from_top_left=True), totals.reshape(query.shape[:-1])
    stream = passes.dropout_stream(torch.stack([seed, offset]) if dropout else None, query, dropout)
    if starts_q is None or starts_k is None or query.dim() == 4:
        grad, q, k, v, out = swap_heads(grad, query, key, value, out)
        grads = swap_heads(*passes.backward(grad, q, k, v, out, totals, scoring, stream, _for_each_head(bias)))
    else:
        packings = Packing(starts_q, len(query)), Packing(starts_k, len(key))
        grads = packing.backward(grad, query, key, value, out, totals.T, packings, scoring, stream)
    return tuple(map(laid_out_as, (query, key, value), grads))


def _for_each_head(bias: Tensor | None) -> Tensor | None:
    """A bias of three axes is (batch, query, key)."""
    return bias[:, None] if bias is not None and bias.dim() == 3 else bias
