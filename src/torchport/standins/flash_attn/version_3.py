"""FlashAttention 3's `flash_attn_interface`, without float8.

It has neither dropout nor ALiBi. `num_splits`, `pack_gqa`, `sm_margin`, `scheduler_metadata` and `deterministic` choose
only how CUDA shares out the work.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.ops.attention.scoring import Scoring
from torchport.standins import attention, usage
from torchport.standins.flash_attn import layouts
from torchport.standins.flash_attn.cache import Cache, Rotation, append_and_attend
from torchport.standins.flash_attn.passes import store_gradients

__version__ = "3.0.0+torchport"
__all__ = [
    "__version__",
    "_flash_attn_backward",
    "_flash_attn_forward",
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "get_scheduler_metadata",
]

_PACKAGE = "flash_attn_interface"


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    _begin(q, q_descale, k_descale, v_descale)
    scoring = Scoring(softmax_scale, causal, window_size, softcap, chunk=attention_chunk)
    results = layouts.attend(*_with_value_scores(q, k, v, qv), scoring, return_attn_probs)
    return results if return_attn_probs else results[0]


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """`qkv` is (batch, position, 3, head, feature), or has the heads of q, k and v along one axis."""
    _begin(qkv, q_descale, k_descale, v_descale)
    if qkv.dim() == 5:
        q, k, v = qkv.unbind(2)
    elif num_heads_q is None:
        raise ValueError("a qkv of four axes needs num_heads_q")
    else:
        q, k, v = qkv.split([num_heads_q, *[(qkv.shape[2] - num_heads_q) // 2] * 2], 2)
    scoring = Scoring(softmax_scale, causal, window_size, softcap, chunk=attention_chunk)
    results = layouts.attend(q, k, v, scoring, return_attn_probs)
    return results if return_attn_probs else results[0]


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    _begin(q, q_descale, k_descale, v_descale)
    scoring = Scoring(softmax_scale, causal, window_size, softcap, chunk=attention_chunk)
    places = {"starts_q": cu_seqlens_q, "starts_k": cu_seqlens_k, "used_q": seqused_q, "used_k": seqused_k}
    q, k, v = _with_value_scores(q, k, v, qv)
    results = layouts.attend(q, k, v, scoring, return_attn_probs, **places)
    return results if return_attn_probs else results[0]


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Any = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    _begin(q, q_descale, k_descale, v_descale)
    attention.refuse(_PACKAGE, **{"qv with a cache": qv})
    cache = Cache(k_cache, v_cache, cache_seqlens, cache_batch_idx, cache_leftpad, page_table)
    rotation = Rotation(rotary_cos, rotary_sin, rotary_interleaved, rotary_seqlens)
    scoring = Scoring(softmax_scale, causal, window_size, softcap, chunk=attention_chunk)
    out, totals = append_and_attend(
        q, cache, k, v, rotation, scoring, return_softmax_lse, cu_seqlens_q, cu_seqlens_k_new
    )
    return (out, totals, totals.new_empty(0), totals.new_empty(0)) if return_softmax_lse else out


@torch.no_grad()
def flash_attn_combine(
    out_partial: Tensor, lse_partial: Tensor, out: Tensor | None = None, out_dtype: torch.dtype | None = None
) -> tuple[Tensor, Tensor]:
    """Merge attention to parts of the keys: (part, batch, position, head, feature), and the same without features."""
    usage.count(_PACKAGE, "scaled_dot_product_attention")
    totals = lse_partial.logsumexp(0)
    terms = out_partial * (lse_partial - totals).exp()[..., None]
    merged = terms.masked_fill((lse_partial == -torch.inf)[..., None], 0).sum(0)
    return merged.to(out_dtype or out_partial.dtype) if out is None else out.copy_(merged), totals


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Tensor,
    qkv_dtype: torch.dtype = torch.bfloat16,
    headdim_v: int | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_size: int | None = None,
    max_seqlen_k_new: int = 0,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    has_softcap: bool = False,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Tensor:
    """An opaque plan for CUDA's work. There is nothing to plan here."""
    return cache_seqlens.new_zeros(0, dtype=torch.int32)


@torch.no_grad()
def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    k_new: Tensor | None = None,
    v_new: Tensor | None = None,
    qv: Tensor | None = None,
    out_: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    page_table: Tensor | None = None,
    kv_batch_idx: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    seqlens_rotary: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size_left: int = -1,
    window_size_right: int = -1,
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Any = None,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> tuple[Tensor, ...]:
    """The result, the logsumexp, and two empty tensors in the place of CUDA's partial results."""
    _begin(q, q_descale, k_descale, v_descale)
    scoring = Scoring(softmax_scale, causal, (window_size_left, window_size_right), softcap, chunk=attention_chunk)
    if any(each is not None for each in (k_new, v_new, page_table, kv_batch_idx, rotary_cos, rotary_sin)):
        uncovered = {"qv": qv, "seqused_q": seqused_q, "cu_seqlens_k": cu_seqlens_k}
        attention.refuse(_PACKAGE, **{f"{name} with a cache": value for name, value in uncovered.items()})
        cache = Cache(k, v, seqused_k, kv_batch_idx, leftpad_k, page_table)
        rotation = Rotation(rotary_cos, rotary_sin, rotary_interleaved, seqlens_rotary)
        out, totals = append_and_attend(q, cache, k_new, v_new, rotation, scoring, True, cu_seqlens_q, cu_seqlens_k_new)
    else:
        places = {"starts_q": cu_seqlens_q, "starts_k": cu_seqlens_k, "used_q": seqused_q, "used_k": seqused_k}
        q, k, v = _with_value_scores(q, k, v, qv)
        out, totals = layouts.attend(q, k, v, scoring, True, **places, skipped=leftpad_k)
    return out if out_ is None else out_.copy_(out), totals, totals.new_empty(0), totals.new_empty(0)


@torch.no_grad()
def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    sequed_q: Tensor | None = None,
    sequed_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dq: Tensor | None = None,
    dk: Tensor | None = None,
    dv: Tensor | None = None,
    softmax_scale: float | None = None,
    is_causal: bool = False,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    deterministic: bool = False,
    sm_margin: int = 0,
) -> Tensor:
    """`sequed` is the real package's spelling."""
    _begin(q)
    scoring = Scoring(softmax_scale, is_causal, (window_size_left, window_size_right), softcap)
    starts, used = (cu_seqlens_q, cu_seqlens_k), (sequed_q, sequed_k)
    return store_gradients(
        (dq, dk, dv), layouts.gradients(dout, q, k, v, out, softmax_lse, scoring, starts, used), dout, out
    )


def _begin(q: Tensor, *descales: Tensor | None) -> None:
    usage.count(_PACKAGE, "scaled_dot_product_attention")
    is_float8 = q.dtype.itemsize == 1 or any(each is not None for each in descales)
    attention.refuse(_PACKAGE, **{"float8 inputs and their descale factors": is_float8})


def _with_value_scores(q: Tensor, k: Tensor, v: Tensor, qv: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """`qv` times the values is added to the scores."""
    return (q, k, v) if qv is None else (torch.cat([q, qv], -1), torch.cat([k, v], -1), v)
