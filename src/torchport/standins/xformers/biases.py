"""The common masks of `xformers.ops.fmha.attn_bias`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.ops.attention.scoring import hide
from torchport.standins.pickled_names import pickle_classes_as

__all__ = [
    "AttentionBias",
    "BlockDiagonalCausalFromBottomRightMask",
    "BlockDiagonalCausalMask",
    "BlockDiagonalCausalWithOffsetPaddedKeysMask",
    "BlockDiagonalMask",
    "LowerTriangularFromBottomRightMask",
    "LowerTriangularMask",
    "LowerTriangularMaskWithTensorBias",
]


class AttentionBias:
    def rows(self, rows: slice, queries: int, keys: int, dtype: torch.dtype, device: Any) -> Tensor:
        """Some rows of the bias for that many queries and keys."""
        row, column = torch.arange(queries, device=device)[rows, None], torch.arange(keys, device=device)
        return hide(self._hidden(row, column, queries), dtype)

    def materialize(self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Any = "cpu") -> Tensor:
        return self.rows(slice(None), shape[-2], shape[-1], dtype, device).expand(*shape)

    def to(self, device: Any) -> AttentionBias:
        return self

    def _hidden(self, row: Tensor, column: Tensor, queries: int) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} is not a mask that the stand-in for xformers knows")


class LowerTriangularMask(AttentionBias):
    """Causal, with the first query at the first key."""

    def __init__(self, device: Any = None) -> None:
        """Takes a device as xformers' does, though it holds no tensor."""

    def add_bias(self, bias: Tensor) -> LowerTriangularMaskWithTensorBias:
        return LowerTriangularMaskWithTensorBias(bias)

    def _hidden(self, row: Tensor, column: Tensor, queries: int) -> Tensor:
        return column > row


class LowerTriangularMaskWithTensorBias(LowerTriangularMask):
    def __init__(self, bias: Tensor) -> None:
        self._bias = bias

    def to(self, device: Any) -> AttentionBias:
        return LowerTriangularMaskWithTensorBias(self._bias.to(device))

    def rows(self, rows: slice, queries: int, keys: int, dtype: torch.dtype, device: Any) -> Tensor:
        return super().rows(rows, queries, keys, dtype, device) + self._bias[..., rows, :]


class LowerTriangularFromBottomRightMask(AttentionBias):
    """Causal, with the last query at the last key."""

    def _hidden(self, row: Tensor, column: Tensor, queries: int) -> Tensor:
        return column > row + len(column) - queries


class _Run(NamedTuple):
    """Neighbouring sequences of the same lengths."""

    sequences: int
    queries: int
    keys: int
    room: int  # for the keys, of which it holds `keys`
    mask: AttentionBias | None  # for one of them


class BlockDiagonalMask(AttentionBias):
    """Sequences packed into one batch entry, each of which sees only itself."""

    def __init__(self, q_seqlen: Sequence[int], kv_seqlen: Sequence[int]) -> None:
        self._q_lengths, self._k_lengths = [int(n) for n in q_seqlen], [int(n) for n in kv_seqlen]
        self._k_rooms = self._k_lengths
        self._window: int | None = None
        self._batch_sizes: Sequence[int] | None = None  # private in xformers too, but DINOv2 sets it
        if len(self._q_lengths) != len(self._k_lengths):
            raise ValueError("q_seqlen and kv_seqlen must describe the same number of sequences")

    @classmethod
    def from_seqlens(
        cls, q_seqlen: Sequence[int], kv_seqlen: Sequence[int] | None = None, *, device: Any = None
    ) -> BlockDiagonalMask:
        return cls(q_seqlen, q_seqlen if kv_seqlen is None else kv_seqlen)

    @classmethod
    def from_tensor_list(cls, tensors: Sequence[Tensor]) -> tuple[BlockDiagonalMask, Tensor]:
        mask = cls.from_seqlens([each.shape[1] for each in tensors for _ in range(len(each))])
        mask._batch_sizes = [len(each) for each in tensors]
        return mask, torch.cat([each.flatten(0, 1) for each in tensors])[None]

    def split(self, tensor: Tensor) -> list[Tensor]:
        """Undo the packing of the queries."""
        sequences = iter(tensor.split(self._q_lengths, 1))
        sizes = self._batch_sizes or [1] * len(self._q_lengths)
        return [torch.cat([next(sequences) for _ in range(size)]) for size in sizes]

    split_queries = split

    def make_causal(self) -> BlockDiagonalMask:
        return self._as(BlockDiagonalCausalMask)

    def make_causal_from_bottomright(self) -> BlockDiagonalMask:
        return self._as(BlockDiagonalCausalFromBottomRightMask)

    def make_local_attention(self, window_size: int) -> BlockDiagonalMask:
        """Causal, and a query sees only the last `window_size` keys, its own included."""
        return self._as(BlockDiagonalCausalMask, window_size)

    def make_local_attention_from_bottomright(self, window_size: int) -> BlockDiagonalMask:
        return self._as(BlockDiagonalCausalFromBottomRightMask, window_size)

    def runs(self, queries: int, keys: int) -> list[_Run]:
        self._check(queries, keys)
        runs = []
        for sizes, same in itertools.groupby(zip(self._q_lengths, self._k_lengths, self._k_rooms, strict=True)):
            one = type(self)(sizes[:1], sizes[1:2])
            one._window = self._window
            runs.append(_Run(len(list(same)), *sizes, None if type(self) is BlockDiagonalMask else one))
        return runs

    def _check(self, queries: int, keys: int) -> None:
        covered = sum(self._q_lengths), sum(self._k_rooms)
        if covered != (queries, keys):
            raise ValueError(f"the mask is for {covered} queries and keys, and there are {(queries, keys)}")

    def _as(self, kind: type[BlockDiagonalMask], window: int | None = None) -> BlockDiagonalMask:
        mask = kind(self._q_lengths, self._k_lengths)
        mask._batch_sizes, mask._window = self._batch_sizes, window
        return mask

    def _visible(self, query: int, queries: int, keys: int) -> int:
        """Where, in its own sequence, the keys that a query sees end."""
        return keys

    def _hidden(self, row: Tensor, column: Tensor, queries: int) -> Tensor:
        self._check(queries, len(column))
        spans, start = [], 0
        for q_length, k_length, room in zip(self._q_lengths, self._k_lengths, self._k_rooms, strict=True):
            for end in (self._visible(query, q_length, k_length) for query in range(q_length)):
                spans.append((start + (max(0, end - self._window) if self._window else 0), start + min(end, k_length)))
            start += room
        first, last = torch.tensor(spans, device=row.device)[row].unbind(-1)
        return (column < first) | (column >= last)


class BlockDiagonalCausalMask(BlockDiagonalMask):
    def _visible(self, query: int, queries: int, keys: int) -> int:
        return query + 1


class BlockDiagonalCausalFromBottomRightMask(BlockDiagonalMask):
    def _visible(self, query: int, queries: int, keys: int) -> int:
        return query + 1 + keys - queries


class BlockDiagonalCausalWithOffsetPaddedKeysMask(BlockDiagonalCausalFromBottomRightMask):
    """For decoding: each sequence's keys fill the start of `kv_padding` places in a cache."""

    @classmethod
    def from_seqlens(  # type: ignore[override]
        cls, q_seqlen: Sequence[int], kv_padding: int, kv_seqlen: Sequence[int], *, device: Any = None
    ) -> BlockDiagonalMask:
        mask = cls(q_seqlen, kv_seqlen)
        if max(mask._k_lengths) > kv_padding:
            raise ValueError(f"a sequence has more keys than kv_padding, {kv_padding}")
        mask._k_rooms = [kv_padding] * len(kv_seqlen)
        return mask


pickle_classes_as(__name__, "torchport.standins.xformers_biases")
