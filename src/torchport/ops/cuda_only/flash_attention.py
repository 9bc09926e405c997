"""torch's private flash attention ops, which `varlen_attn` and ring attention call. Causal masks end bottom right."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.core.errors import not_portable
from torchport.ops.attention import packing, passes
from torchport.ops.attention.packing import Packing
from torchport.ops.attention.scoring import Scoring


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    starts_q: Tensor | None,
    starts_k: Tensor | None,
    max_q: int,
    max_k: int,
    dropout: float,
    causal: bool,
    return_debug_mask: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,  # changes only the order of the sums
) -> tuple[Tensor, ...]:
    refuse(return_debug_mask=return_debug_mask, alibi_slopes=alibi_slopes is not None)  # CUDA's build has no ALiBi
    scoring = _scoring(scale, causal, window_size_left, window_size_right, dropout)
    seed = passes.draw_seed(query, dropout)
    stream = passes.dropout_stream(seed, query, dropout)
    if starts_q is None:
        refuse(**{"seqused_k or block_table without cum_seq_q": seqused_k is not None or block_table is not None})
        out, totals = passes.forward(query, key, value, scoring, stream)
    else:
        memories = packing.keys_and_values(key, value, starts_k, seqused_k, block_table)
        out, totals = packing.forward(query, Packing(starts_q, len(query)), memories, scoring, stream)
    totals = totals.masked_fill(totals == -torch.inf, torch.inf)  # the mark of a query that sees no key
    unused = seed.new_zeros(()).view(torch.uint64)
    return laid_out_as(query, out), totals, seed.view(torch.uint64), unused, query.new_empty(0)


def forward_into(out: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    result, totals, *_ = forward(*args, **kwargs)
    out.copy_(result)
    return totals


def backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    totals: Tensor,
    starts_q: Tensor | None,
    starts_k: Tensor | None,
    max_q: int,
    max_k: int,
    dropout: float,
    causal: bool,
    seed: Tensor | None,
    unused: Tensor | None,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    grad_logsumexp: Tensor | None = None,
) -> tuple[Tensor, ...]:
    refuse(grad_logsumexp=grad_logsumexp is not None)
    scoring = _scoring(scale, causal, window_size_left, window_size_right, dropout)
    stream = passes.dropout_stream(seed, query, dropout)
    if starts_q is None or starts_k is None or query.dim() == 4:
        grads = passes.backward(grad, query, key, value, out, totals, scoring, stream)
    else:
        packings = Packing(starts_q, len(query)), Packing(starts_k, len(key))
        grads = packing.backward(grad, query, key, value, out, totals, packings, scoring, stream)
    return tuple(map(laid_out_as, (query, key, value), grads))


def heads_first(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    q, k, v = swap_heads(query, key, value)
    lengths = q.shape[1], k.shape[1]
    out, totals, *rest = forward(q, k, v, None, None, *lengths, dropout, causal, return_debug_mask, scale=scale)
    return out.transpose(1, 2), totals, None, None, *lengths, *rest


def heads_first_backward(*args: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    grad, q, k, v, out = swap_heads(*args[:5])
    return swap_heads(*backward(grad, q, k, v, out, *args[5:], scale=scale))


def swap_heads(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(each.transpose(1, 2) for each in tensors)


def laid_out_as(like: Tensor, result: Tensor) -> Tensor:
    """Programs `view` these results, and compiled code checks their strides."""
    if result.shape != like.shape or like.is_contiguous():
        return result.contiguous()
    return torch.empty_like(like).copy_(result)


def refuse(**given: bool) -> None:
    for name, is_given in given.items():
        if is_given:
            raise not_portable(f"torch's fused attention ops do not cover {name} here", "Call the op without that.")


def _scoring(scale: float | None, causal: bool, left: int | None, right: int | None, dropout: float) -> Scoring:
    return Scoring(scale, causal, (-1 if left is None else left, -1 if right is None else right), dropout=dropout)
