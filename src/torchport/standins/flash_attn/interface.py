"""The attention functions of flash_attn 2.1 to 2.8, from their documented behaviour.

Tensors are (batch, position, head, feature), or (token, head, feature) with `cu_seqlens`. Causal masks and windows are
aligned to the bottom right corner of the score matrix: the last query sits at the last key.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.core.errors import not_portable
from torchport.standins import attention, usage
from torchport.standins.flash_attn.rotary import apply_rotary_emb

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

_REPLACEMENT = "scaled_dot_product_attention"


class _Options(NamedTuple):
    dropout: float
    scale: float | None
    causal: bool
    window: tuple[int, int]
    softcap: float
    wants_lse: bool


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
    usage.count("flash_attn", _REPLACEMENT)
    _check_shapes(q, k, v, "(batch, seqlen, heads, headdim)")
    options = _Options(dropout_p, softmax_scale, causal, window_size, softcap, return_attn_probs)
    out, lse = _attend(q, k, v, alibi_slopes, options)
    return (out, lse, q.new_empty(0)) if return_attn_probs else out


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
    usage.count("flash_attn", _REPLACEMENT)
    _refuse(block_table=block_table)
    _check_shapes(q, k, v, "(total, heads, headdim)")
    options = _Options(dropout_p, softmax_scale, causal, window_size, softcap, return_attn_probs)
    queries, keys, values = _split(q, cu_seqlens_q), _split(k, cu_seqlens_k), _split(v, cu_seqlens_k)
    if len(queries) != len(keys):
        raise ValueError("cu_seqlens_q and cu_seqlens_k must describe the same number of sequences")
    results = [
        _attend(one_q[None], one_k[None], one_v[None], _slopes_of(alibi_slopes, index), options)
        for index, (one_q, one_k, one_v) in enumerate(zip(queries, keys, values, strict=True))
    ]
    out = torch.cat([one[0] for one, _ in results])
    return (out, torch.cat([lse[0] for _, lse in results], 1), q.new_empty(0)) if return_attn_probs else out


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Any:
    q, k, v = qkv.unbind(2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    k, v = kv.unbind(2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Any:
    q, k, v = qkv.unbind(1)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    k, v = kv.unbind(1)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


@torch.no_grad()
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
    usage.count("flash_attn", _REPLACEMENT)
    _refuse(block_table=block_table, cache_leftpad=cache_leftpad)
    _check_shapes(q, k_cache, v_cache, "(batch, seqlen, heads, headdim)")
    options = _Options(0.0, softmax_scale, causal, window_size, softcap, return_softmax_lse)
    filled = k_cache.shape[1] if cache_seqlens is None else cache_seqlens
    lengths = filled.tolist() if isinstance(filled, Tensor) else [filled] * len(q)
    slots = range(len(q)) if cache_batch_idx is None else cache_batch_idx.tolist()
    results = []
    for index, (slot, start) in enumerate(zip(slots, lengths, strict=True)):
        query, end = q[index, None], start + (0 if k is None else k.shape[1])
        if end > k_cache.shape[1]:
            raise ValueError(f"the cache has room for {k_cache.shape[1]} tokens, and sequence {index} needs {end}")
        if k is not None and v is not None:
            key = k[index, None]
            if rotary_cos is not None and rotary_sin is not None:
                rotation: Any = {"cos": rotary_cos, "sin": rotary_sin, "interleaved": rotary_interleaved}
                key = apply_rotary_emb(key, **rotation, seqlen_offsets=start)
                if causal or tuple(window_size) != (-1, -1):
                    query = apply_rotary_emb(query, **rotation, seqlen_offsets=start)
                else:  # every query then counts as being at the first new position
                    query = apply_rotary_emb(query.transpose(0, 1), **rotation, seqlen_offsets=start).transpose(0, 1)
            k_cache[slot, start:end], v_cache[slot, start:end] = key[0], v[index]
        keys, values = k_cache[slot, None, :end], v_cache[slot, None, :end]
        results.append(_attend(query, keys, values, _slopes_of(alibi_slopes, index), options))
    out = torch.cat([one for one, _ in results])
    return (out, torch.cat([lse for _, lse in results])) if return_softmax_lse else out


def _attend(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, options: _Options) -> tuple[Tensor, Any]:
    if options.wants_lse and options.dropout:
        _refuse(**{"return_attn_probs with dropout": True})
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    left, right = options.window[0], 0 if options.causal else options.window[1]

    def bias(rows: slice) -> Tensor:
        own_key = torch.arange(k.shape[2] - q.shape[2], k.shape[2], device=q.device)[rows, None]
        ahead = torch.arange(k.shape[2], device=q.device) - own_key
        hidden = (ahead < (-left if left >= 0 else -k.shape[2])) | (ahead > (right if right >= 0 else q.shape[2]))
        mask = attention.hide(hidden, q.dtype)
        return mask if slopes is None else mask - slopes[..., None, None] * ahead.abs()

    needed = bias if left >= 0 or right >= 0 or slopes is not None else None
    out = attention.attend(q, k, v, needed, options.scale, options.dropout, options.softcap)
    lse = None
    if options.wants_lse:
        lse = attention.log_sum_exp(q, k, needed, options.scale, options.softcap)
        lse = lse.masked_fill(lse == -torch.inf, torch.inf)  # flash_attn's mark for a query that sees no key
    return out.transpose(1, 2).contiguous(), lse


def _split(tokens: Tensor, cu_seqlens: Tensor) -> tuple[Tensor, ...]:
    ends = cu_seqlens.tolist()
    lengths = [end - start for start, end in itertools.pairwise(ends)]
    if not lengths or ends[0] or min(lengths) < 0 or ends[-1] != len(tokens):
        raise ValueError(f"cu_seqlens must rise from 0 to the number of tokens, {len(tokens)}")
    return tokens.split(lengths)


def _slopes_of(slopes: Tensor | None, sequence: int) -> Tensor | None:
    return slopes if slopes is None or slopes.dim() == 1 else slopes[sequence]


def _check_shapes(q: Tensor, k: Tensor, v: Tensor, layout: str) -> None:
    if {q.dim(), k.dim(), v.dim()} != {layout.count(",") + 1}:
        raise ValueError(f"q, k and v must be {layout}, not {tuple(q.shape)}, {tuple(k.shape)} and {tuple(v.shape)}")


def _refuse(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise not_portable(f"the stand-in for flash_attn does not cover {name}", "Call it without that.")
