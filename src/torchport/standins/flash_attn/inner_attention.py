"""The layers without parameters of `flash_attn.modules.mha`. `qkv` is (..., 3, head, feature), and `kv` has a 2."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from torchport.standins import attention
from torchport.standins.flash_attn import interface

__all__ = ["CrossAttention", "FlashCrossAttention", "FlashSelfAttention", "SelfAttention"]

_HIDING = -10000.0  # finite in the real layers, so that a query whose keys are all hidden sees them all


class _Inner(nn.Module):
    def __init__(
        self, causal: bool = False, softmax_scale: float | None = None, attention_dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.causal, self.softmax_scale, self.drop = causal, softmax_scale, nn.Dropout(attention_dropout)

    def _options(self, causal: bool | None) -> tuple[float, float | None, bool]:
        return self.drop.p if self.training else 0.0, self.softmax_scale, self.causal if causal is None else causal

    def _attend(self, q: Tensor, kv: Tensor, causal: bool | None, kept: Tensor | None, keys: Tensor | int) -> Tensor:
        """The last query sits at the last of so many `keys`."""
        interface.count()
        dropout, scale, causal = self._options(causal)

        def bias(rows: slice) -> Tensor:
            added = q.new_zeros(1, kv.shape[1]) if kept is None else (~kept[:, None, None]).to(q.dtype) * _HIDING
            if not causal:
                return added
            own_key = torch.arange(q.shape[1], device=q.device)[rows, None] + keys - q.shape[1]
            return added + (torch.arange(kv.shape[1], device=q.device) > own_key).to(q.dtype) * _HIDING

        k, v = kv.transpose(1, 3).unbind(2)
        needed = bias if causal or kept is not None else None
        return attention.attend(q.transpose(1, 2), k, v, needed, scale, dropout).transpose(1, 2)


class SelfAttention(_Inner):
    def forward(self, qkv: Tensor, causal: bool | None = None, key_padding_mask: Tensor | None = None) -> Tensor:
        return self._attend(qkv[:, :, 0], qkv[:, :, 1:], causal, key_padding_mask, qkv.shape[1])


class CrossAttention(_Inner):
    def forward(
        self, q: Tensor, kv: Tensor, causal: bool | None = None, key_padding_mask: Tensor | None = None
    ) -> Tensor:
        keys = kv.shape[1] if key_padding_mask is None else key_padding_mask.sum(1).view(-1, 1, 1, 1)
        return self._attend(q, kv, causal, key_padding_mask, keys)


class _FlashInner(_Inner):
    alibi_slopes: Tensor | None

    def _keep(self, window_size: tuple[int, int], alibi_slopes: Tensor | None, deterministic: bool) -> None:
        self.window_size, self.deterministic = window_size, deterministic
        self.register_buffer("alibi_slopes", alibi_slopes, persistent=False)

    def _flash(self, q: Tensor, kv: Tensor, causal: bool | None, *starts: Tensor | None) -> Tensor:
        slopes = None if self.alibi_slopes is None else self.alibi_slopes.float()
        options = *self._options(causal), self.window_size, 0.0, slopes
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
