"""The attention functions of flash_attn 2.1 to 2.8, from their documented behaviour.

Tensors are (batch, position, head, feature), or (token, head, feature) with `cu_seqlens`. Causal masks and windows are
aligned to the bottom right corner of the score matrix: the last query sits at the last key. `deterministic` and
`num_splits` choose only the order of the sums.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.ops.attention.scoring import Scoring
from torchport.standins import attention, usage
from torchport.standins.flash_attn import layouts
from torchport.standins.flash_attn.cache import Cache, Rotation, append_and_attend

__version__ = "2.8.3+torchport"
__all__ = [
    "__version__",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    scoring = Scoring(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    return _attend(q, k, v, scoring, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    scoring = Scoring(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    q, k, v = qkv.unbind(2)
    return _attend(q, k, v, scoring, return_attn_probs)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    scoring = Scoring(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    k, v = kv.unbind(2)
    return _attend(q, k, v, scoring, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    scoring = Scoring(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    return _attend(q, k, v, scoring, return_attn_probs, starts_q=cu_seqlens_q, starts_k=cu_seqlens_k, table=block_table)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    scoring = Scoring(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    q, k, v = qkv.unbind(1)
    return _attend(q, k, v, scoring, return_attn_probs, starts_q=cu_seqlens, starts_k=cu_seqlens)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    scoring = Scoring(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    k, v = kv.unbind(1)
    return _attend(q, k, v, scoring, return_attn_probs, starts_q=cu_seqlens_q, starts_k=cu_seqlens_k)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Append `k` and `v` to the caches, in place, and attend to all that they then hold."""
    count()
    cache = Cache(k_cache, v_cache, cache_seqlens, cache_batch_idx, cache_leftpad, block_table)
    rotation = Rotation(rotary_cos, rotary_sin, rotary_interleaved)
    scoring = Scoring(softmax_scale, causal, window_size, softcap, alibi_slopes)
    out, totals = append_and_attend(q, cache, k, v, rotation, scoring, return_softmax_lse)
    return (out, marked(totals)) if return_softmax_lse else out


def count() -> None:
    usage.count("flash_attn", "scaled_dot_product_attention")


def marked(totals: Tensor) -> Tensor:
    """flash_attn's logsumexp is inf for a query that sees no key."""
    return totals.masked_fill(totals == -torch.inf, torch.inf)


def _attend(q: Tensor, k: Tensor, v: Tensor, scoring: Scoring, wants_totals: bool, **places: Tensor | None) -> Any:
    count()
    attention.refuse("flash_attn", **{"return_attn_probs with dropout": bool(wants_totals and scoring.dropout)})
    out, totals = layouts.attend(q, k, v, scoring, wants_totals, **places)
    return (out, marked(totals), q.new_empty(0)) if wants_totals else out
