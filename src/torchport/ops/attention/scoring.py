"""The options with which a fused kernel turns products of queries and keys into weights."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor


class Scoring(NamedTuple):
    """A query's own key is counted from the end, so that the last query sits at the last key."""

    scale: float | None = None
    causal: bool = False
    window: tuple[int, int] = (-1, -1)  # how many keys a query sees before and after its own; negative for all
    softcap: float = 0.0
    slopes: Tensor | None = None  # ALiBi's, as (head) or (batch, head)
    dropout: float = 0.0
    chunk: int = 0  # if not 0, a query sees only the run of so many keys that holds its own
    from_top_left: bool = False  # the first query sits at the first key instead

    def of_sequence(self, index: int) -> Scoring:
        return self if self.slopes is None or self.slopes.dim() == 1 else self._replace(slopes=self.slopes[index])

    @property
    def has_bias(self) -> bool:
        return bool(self.causal or max(self.window) >= 0 or self.chunk or self.slopes is not None)

    def bias(self, rows: slice, queries: int, keys: int, like: Tensor) -> Tensor:
        """What to add to some rows of the scores."""
        first = 0 if self.from_top_left else keys - queries
        own_key = torch.arange(first, first + queries, device=like.device)[rows, None]
        key = torch.arange(keys, device=like.device)
        left, right = self.window[0], 0 if self.causal else self.window[1]
        hidden = key > own_key + (right if right >= 0 else queries + keys)
        if left >= 0:
            hidden = hidden | (key < own_key - left)
        if self.chunk:
            hidden = hidden | (key // self.chunk != own_key // self.chunk)
        mask = hide(hidden, like.dtype)
        return mask if self.slopes is None else mask - self.slopes[..., None, None] * (key - own_key).abs()


def hide(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    """The bias that hides the keys marked True."""
    return torch.zeros_like(hidden, dtype=dtype).masked_fill(hidden, -torch.inf)
