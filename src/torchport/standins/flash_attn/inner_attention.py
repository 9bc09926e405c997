"""The layers without parameters of `flash_attn.modules.mha`. `qkv` is (..., 3, head, feature), and `kv` has a 2."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from torchport.ops.attention.scores import for_each_query_head, scores_of
from torchport.standins import usage
from torchport.standins.flash_attn import interface

__all__ = ["CrossAttention", "FlashCrossAttention", "FlashSelfAttention", "SelfAttention"]

_HIDING = -10000.0  # finite in the real layers, so that a query whose keys are all hidden sees them all


class _Inner(nn.Module):
    def __init__(
        self, causal: bool = False, softmax_scale: float | None = None, attention_dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.causal, self.softmax_scale, self.drop = causal, softmax_scale, nn.Dropout(attention_dropout)

    def _scores(self, q: Tensor, kv: Tensor, kept: Tensor | None) -> Tensor:
        """All of them at once, as in the real layers."""
        usage.count("flash_attn's attention layers", "torch operations", "same")
        q = q.transpose(1, 2)
        scores = scores_of(q, for_each_query_head(q, kv[:, :, 0].transpose(1, 2)), self.softmax_scale or None, 0.0)
        return scores if kept is None else scores + ~kept[:, None, None] * _HIDING

    def _weighted(self, scores: Tensor, kv: Tensor) -> Tensor:
        weights = self.drop(scores.softmax(-1).to(kv.dtype))
        return (weights @ for_each_query_head(weights, kv[:, :, 1].transpose(1, 2))).transpose(1, 2)


class SelfAttention(_Inner):
    def forward(self, qkv: Tensor, causal: bool | None = None, key_padding_mask: Tensor | None = None) -> Tensor:
        scores = self._scores(qkv[:, :, 0], qkv[:, :, 1:], key_padding_mask)
        if self.causal if causal is None else causal:
            scores = scores + _is_ahead(scores, qkv.shape[1]) * _HIDING
        return self._weighted(scores, qkv[:, :, 1:])


class CrossAttention(_Inner):
    def forward(
        self, q: Tensor, kv: Tensor, causal: bool | None = None, key_padding_mask: Tensor | None = None
    ) -> Tensor:
        scores = self._scores(q, kv, key_padding_mask)
        if self.causal if causal is None else causal:
            keys = kv.shape[1] if key_padding_mask is None else key_padding_mask.sum(1).view(-1, 1, 1, 1)
            scores = scores.masked_fill(_is_ahead(scores, keys), _HIDING)
        return self._weighted(scores, kv)


def _is_ahead(scores: Tensor, keys: Tensor | int) -> Tensor:
    """For each score, whether its key follows its query. The last query sits at the last of so many `keys`."""
    query, key = (torch.arange(size, device=scores.device) for size in scores.shape[2:])
    return key > query[:, None] + keys - len(query)


class _FlashInner(_Inner):
    alibi_slopes: Tensor | None

    def _keep(self, window_size: tuple[int, int], alibi_slopes: Tensor | None, deterministic: bool) -> None:
        self.window_size, self.deterministic = window_size, deterministic
        self.register_buffer("alibi_slopes", alibi_slopes, persistent=False)

    def _flash(self, q: Tensor, kv: Tensor, causal: bool | None, *starts: Tensor | None) -> Tensor:
        slopes = None if self.alibi_slopes is None else self.alibi_slopes.float()
        dropout, causal = self.drop.p if self.training else 0.0, self.causal if causal is None else causal
        options = dropout, self.softmax_scale, causal, self.window_size, 0.0, slopes
        starts_q, starts_k = starts
        if starts_q is None:
            return interface.flash_attn_kvpacked_func(q, kv, *options)
        if starts_k is None:
            raise ValueError("cu_seqlens needs cu_seqlens_k")
        return interface.flash_attn_varlen_kvpacked_func(q, kv, starts_q, starts_k, len(q), len(kv), *options)


class FlashSelfAttention(_FlashInner):
    def __init__(
        self,
        causal: bool = False,
        softmax_scale: float | None = None,
        attention_dropout: float = 0.0,
        window_size: tuple[int, int] = (-1, -1),
        alibi_slopes: Tensor | None = None,
        deterministic: bool = False,
    ) -> None:
        super().__init__(causal, softmax_scale, attention_dropout)
        self._keep(window_size, alibi_slopes, deterministic)

    def forward(
        self, qkv: Tensor, causal: bool | None = None, cu_seqlens: Tensor | None = None, max_seqlen: int | None = None
    ) -> Tensor:
        return self._flash(qkv[..., 0, :, :], qkv[..., 1:, :, :], causal, cu_seqlens, cu_seqlens)


class FlashCrossAttention(_FlashInner):
    def __init__(
        self,
        causal: bool = False,
        softmax_scale: float | None = None,
        attention_dropout: float = 0.0,
        alibi_slopes: Tensor | None = None,
        window_size: tuple[int, int] = (-1, -1),
        deterministic: bool = False,
    ) -> None:
        super().__init__(causal, softmax_scale, attention_dropout)
        self._keep(window_size, alibi_slopes, deterministic)

    def forward(
        self,
        q: Tensor,
        kv: Tensor,
        causal: bool | None = None,
        cu_seqlens: Tensor | None = None,
        max_seqlen: int | None = None,
        cu_seqlens_k: Tensor | None = None,
        max_seqlen_k: int | None = None,
    ) -> Tensor:
        return self._flash(q, kv, causal, cu_seqlens, cu_seqlens_k)
