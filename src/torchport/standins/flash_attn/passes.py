"""The private passes of `flash_attn.flash_attn_interface` as of 2.7, which ring and context-parallel attention call.

They are outside autograd. The backward pass writes into `dq`, `dk` and `dv`.
"""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.ops.attention.passes import draw_seed
from torchport.ops.attention.scoring import Scoring
from torchport.standins import attention
from torchport.standins.flash_attn import interface, layouts

__all__ = [
    "_flash_attn_backward",
    "_flash_attn_forward",
    "_flash_attn_varlen_backward",
    "_flash_attn_varlen_forward",
    "_wrapped_flash_attn_backward",
    "_wrapped_flash_attn_forward",
    "_wrapped_flash_attn_varlen_backward",
    "_wrapped_flash_attn_varlen_forward",
]


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> tuple[Tensor, ...]:
    """The result, the logsumexp, an empty tensor and the random state."""
    scoring = Scoring(softmax_scale, causal, (window_size_left, window_size_right), softcap, alibi_slopes, dropout_p)
    return _forward(q, k, v, scoring, return_softmax)


def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
) -> tuple[Tensor, ...]:
    """Tokens outside every sequence get zeros, with or without `zero_tensors`."""
    scoring = Scoring(softmax_scale, causal, (window_size_left, window_size_right), softcap, alibi_slopes, dropout_p)
    places = {"starts_q": cu_seqlens_q, "starts_k": cu_seqlens_k, "used_k": seqused_k}
    return _forward(q, k, v, scoring, return_softmax, **places, table=block_table, skipped=leftpad_k)


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Tensor:
    interface.count()
    scoring = Scoring(softmax_scale, causal, (window_size_left, window_size_right), softcap, alibi_slopes, dropout_p)
    with torch.no_grad():
        grads = layouts.gradients(dout, q, k, v, out, softmax_lse, scoring, seed=rng_state)
    return store_gradients((dq, dk, dv), grads, dout, out)


def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Tensor:
    interface.count()
    scoring = Scoring(softmax_scale, causal, (window_size_left, window_size_right), softcap, alibi_slopes, dropout_p)
    with torch.no_grad():
        starts = cu_seqlens_q, cu_seqlens_k
        grads = layouts.gradients(dout, q, k, v, out, softmax_lse, scoring, starts, seed=rng_state)
    return store_gradients((dq, dk, dv), grads, dout, out)


_wrapped_flash_attn_forward, _wrapped_flash_attn_varlen_forward = _flash_attn_forward, _flash_attn_varlen_forward
_wrapped_flash_attn_backward, _wrapped_flash_attn_varlen_backward = _flash_attn_backward, _flash_attn_varlen_backward


@torch.no_grad()
def store_gradients(targets: tuple[Tensor | None, ...], grads: tuple[Tensor, ...], dout: Tensor, out: Tensor) -> Tensor:
    """Returns `softmax_d`, each query's product of its result and that result's gradient, without CUDA's padding."""
    for target, grad in zip(targets, grads, strict=True):
        if target is not None:
            target.copy_(grad)
    return (dout.float() * out.float()).sum(-1).transpose(-1, -2).contiguous()


@torch.no_grad()
def _forward(
    q: Tensor, k: Tensor, v: Tensor, scoring: Scoring, return_softmax: bool, **places: Tensor | None
) -> tuple[Tensor, ...]:
    interface.count()
    attention.refuse("flash_attn", return_softmax=return_softmax)
    seed = draw_seed(q, scoring.dropout)
    out, totals = layouts.attend(q, k, v, scoring, True, **places, seed=seed if scoring.dropout else None)
    return out, interface.marked(totals), q.new_empty(0), seed
