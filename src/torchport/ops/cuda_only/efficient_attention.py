"""torch's private memory-efficient attention ops. Their logsumexp is (sequence, head, position), padded with inf."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchport.ops.attention import packing, passes
from torchport.ops.attention.packing import Packing
from torchport.ops.attention.scoring import Scoring
from torchport.ops.cuda_only.flash_attention import refuse, swap_heads

_NO_MASK, _FROM_TOP_LEFT, _FROM_BOTTOM_RIGHT = range(3)
_PADDED_TO = 32


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    starts_q: Tensor | None,
    starts_k: Tensor | None,
    max_q: int | None,
    max_k: int | None,
    dropout: float,
    mask: int,
    wants_totals: bool = False,
    *,
    scale: float | None = None,
    seqlen_k: Tensor | None = None,
    window_size: int | None = None,
) -> tuple[Any, ...]:
    scoring, seed = _scoring(scale, mask, window_size, dropout), passes.draw_seed(query, dropout)
    stream = passes.dropout_stream(seed, query, dropout)
    if starts_q is None:
        refuse(**{"seqlen_k without cu_seqlens_q": seqlen_k is not None})
        max_q, max_k = query.shape[1], key.shape[1]
        out, totals = passes.forward(query, key, value, scoring, stream, bias)
        totals = _padded(totals, max_q)
    else:
        refuse(**{"a bias with cu_seqlens_q": bias is not None})
        of_q = Packing(starts_q, query.shape[1])
        max_q = max(max_q or 0, *of_q.lengths)
        memories = packing.keys_and_values(key.squeeze(0), value.squeeze(0), starts_k, seqlen_k)
        out, totals = packing.forward(query.squeeze(0), of_q, memories, scoring, stream)
        out, totals = out[None], torch.stack([_padded(each.T, max_q) for each in of_q.split(totals.T)])
    if not wants_totals:
        totals = totals.new_empty(*totals.shape[:2], 0)
    return out, totals, seed[0].clone(), seed[1].clone(), max_q, max_k or 0


def backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    out: Tensor,
    starts_q: Tensor | None,
    starts_k: Tensor | None,
    max_q: int,
    max_k: int,
    totals: Tensor,
    dropout: float,
    seed: Tensor,
    offset: Tensor,
    mask: int,
    bias_requires_grad: bool,
    *,
    scale: float | None = None,
    num_splits_key: int | None = None,  # changes only the order of the sums
    window_size: int | None = None,
    shared_storage_dqdkdv: bool = False,
) -> tuple[Tensor | None, ...]:
    if query.shape[1] and not totals.shape[-1]:
        raise RuntimeError("attention's gradients need the logsumexp: pass compute_log_sumexp=True to the forward op")
    scoring, grad_bias = _scoring(scale, mask, window_size, dropout), None
    stream = passes.dropout_stream(torch.stack([seed, offset]) if dropout else None, query, dropout)
    grads: Sequence[Tensor]
    if starts_q is None or starts_k is None:
        if bias is not None and bias_requires_grad:
            grad_bias = bias.new_zeros(len(query), query.shape[2], query.shape[1], key.shape[1])
        totals = totals[..., : query.shape[1]]
        grads = passes.backward(grad, query, key, value, out, totals, scoring, stream, bias, grad_bias)
    else:
        of_q, of_k = Packing(starts_q, query.shape[1]), Packing(starts_k, key.shape[1])
        totals = of_q.join([each[:, :length].T for each, length in zip(totals, of_q.lengths, strict=True)]).T
        grads = packing.backward(grad[0], query[0], key[0], value[0], out[0], totals, (of_q, of_k), scoring, stream)
        grads = [each[None] for each in grads]
    if shared_storage_dqdkdv:
        grads = torch.stack(list(grads), 2).unbind(2)
    return *grads, grad_bias


def heads_first(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_totals: bool,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    (q, k, v), mask = swap_heads(query, key, value), _FROM_TOP_LEFT if causal else _NO_MASK
    out, *rest = forward(q, k, v, bias, None, None, None, None, dropout, mask, wants_totals, scale=scale)
    return out.transpose(1, 2), *rest[:3]


def heads_first_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    out: Tensor,
    totals: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout: float,
    wanted: Sequence[bool],
    causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    (grad, q, k, v, out), mask = swap_heads(grad, query, key, value, out), _FROM_TOP_LEFT if causal else _NO_MASK
    grads: Any = backward(
        grad, q, k, v, bias, out, None, None, 0, 0, totals, dropout, seed, offset, mask, wanted[3], scale=scale
    )
    return *swap_heads(*grads[:3]), grads[3]


def _scoring(scale: float | None, mask: int, window_size: int | None, dropout: float) -> Scoring:
    if mask not in (_NO_MASK, _FROM_TOP_LEFT, _FROM_BOTTOM_RIGHT):
        raise RuntimeError(f"custom_mask_type must be 0, 1 or 2, not {mask}")
    refuse(**{"window_size without a causal mask": bool(window_size) and mask == _NO_MASK})
    window = (window_size or 0) - 1, -1  # the size counts a query's own key
    return Scoring(scale, mask != _NO_MASK, window, dropout=dropout, from_top_left=mask == _FROM_TOP_LEFT)


def _padded(totals: Tensor, longest: int) -> Tensor:
    totals = totals.masked_fill(totals == -torch.inf, 0)  # the mark of a query that sees no key
    return F.pad(totals, (0, longest + -longest % _PADDED_TO - totals.shape[-1]), value=torch.inf)
