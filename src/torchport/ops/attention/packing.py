"""Sequences that are packed into one tensor of (token, head, feature), or spread over the pages of a cache."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor

from torchport.ops.attention import passes
from torchport.ops.attention.scoring import Scoring

Pair = tuple[Tensor, Tensor]


class Packing:
    """Where each sequence lies. Tokens that belong to none are allowed, and their results are zeros."""

    def __init__(self, cu_seqlens: Tensor, tokens: int, used: Tensor | None = None) -> None:
        ends = cu_seqlens.tolist()
        rooms = [end - start for start, end in itertools.pairwise(ends)]
        if not rooms or ends[0] < 0 or min(rooms) < 0 or ends[-1] > tokens:
            raise ValueError(f"cu_seqlens must rise from 0 to at most the number of tokens, {tokens}")
        self.lengths: list[int] = rooms if used is None else used.tolist()
        if len(self.lengths) != len(rooms) or any(
            not 0 <= n <= room for n, room in zip(self.lengths, rooms, strict=True)
        ):
            raise ValueError(f"the lengths in use, {self.lengths}, must lie within those of cu_seqlens, {rooms}")
        self._sizes = [ends[0]]  # of a gap, a sequence, a gap and so on
        for length, room in zip(self.lengths, rooms, strict=True):
            self._sizes += [length, room - length]
        self._sizes[-1] += tokens - ends[-1]

    def split(self, tokens: Tensor) -> tuple[Tensor, ...]:
        return tokens.split(self._sizes)[1::2]

    def join(self, sequences: Sequence[Tensor]) -> Tensor:
        first = sequences[0]
        return torch.cat(
            [
                sequences[place // 2] if place % 2 else first.new_zeros(size, *first.shape[1:])
                for place, size in enumerate(self._sizes)
                if size or place % 2
            ]
        )


def places_in_pages(pages: Sequence[int], start: int, end: int, cache: Tensor) -> tuple[Tensor | int, Tensor | slice]:
    """The index into a cache of (page, position, head, feature) for some tokens of the sequence that has `pages`."""
    count, size = cache.shape[:2]
    if not 0 <= start <= end <= len(pages) * size:
        raise ValueError(f"the cache has room for {len(pages) * size} tokens of a sequence, not for {start} to {end}")
    pages = pages[: -(-end // size)] if end else []
    if any(not 0 <= page < count for page in pages):  # mps does not check indices
        raise ValueError(f"the cache has {count} pages or batch entries, and a sequence names {list(pages)}")
    if len(pages) <= 1:
        return pages[0] if pages else 0, slice(start, end)
    positions = torch.arange(start, end, device=cache.device)
    return torch.tensor(pages, device=cache.device)[positions // size], positions % size


def keys_and_values(
    k: Tensor,
    v: Tensor,
    cu_seqlens: Tensor | None,
    used: Tensor | None = None,
    table: Tensor | None = None,
    skipped: Tensor | None = None,
) -> Iterator[Pair]:
    """Each sequence's, from packed tokens or from a paged cache, without the `skipped` first of its `used` places."""
    if table is None:
        if cu_seqlens is None:
            raise ValueError("packed keys need their cu_seqlens, unless there is a page table")
        packing = Packing(cu_seqlens, len(k), used)
        starts = [0] * len(packing.lengths) if skipped is None else skipped.tolist()
        for keys, values, start in zip(packing.split(k), packing.split(v), starts, strict=True):
            yield keys[start:], values[start:]
        return
    if used is None:
        if cu_seqlens is None:
            raise ValueError("a paged cache needs the keys' cu_seqlens, or the number in use for each sequence")
        used = cu_seqlens.diff()
    if len(used) != len(table):
        raise ValueError(f"the cache holds {len(table)} sequences, and there are lengths for {len(used)}")
    starts = [0] * len(table) if skipped is None else skipped.tolist()
    for pages, start, end in zip(table.tolist(), starts, used.tolist(), strict=True):
        places = places_in_pages(pages, start, end, k)
        yield k[places], v[places]


def each_sequence(
    attend: Callable[[Tensor, Tensor, Tensor, Scoring], tuple[Tensor, Tensor | None]],
    q: Tensor,
    packing: Packing,
    memories: Iterable[Pair],
    scoring: Scoring,
) -> tuple[Tensor, Tensor | None]:
    """Call `attend` with each sequence as a batch of one. Pack the results, and any logsumexp as (head, token)."""
    outs, totals = [], []
    for index, (query, memory) in enumerate(itertools.zip_longest(packing.split(q), memories)):
        if query is None or memory is None:
            raise ValueError("the queries and the keys must be of the same number of sequences")
        out, total = attend(query[None], memory[0][None], memory[1][None], scoring.of_sequence(index))
        outs.append(out[0])
        totals += [] if total is None else [total[0].T]
    return packing.join(outs), packing.join(totals).T.contiguous() if totals else None


def forward(
    q: Tensor, packing: Packing, memories: Iterable[Pair], scoring: Scoring, stream: torch.Generator | None
) -> Pair:
    out, totals = each_sequence(functools.partial(passes.forward, stream=stream), q, packing, memories, scoring)
    assert totals is not None
    return out, totals


def backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    totals: Tensor,
    packings: tuple[Packing, Packing],
    scoring: Scoring,
    stream: torch.Generator | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`packings` are those of the queries and of the keys."""
    if totals.shape != (q.shape[1], len(q)):
        raise ValueError(f"the logsumexp must have the shape {(q.shape[1], len(q))}, not {tuple(totals.shape)}")
    of_q, of_k = packings
    parts = of_q.split(grad), of_q.split(q), of_k.split(k), of_k.split(v), of_q.split(out), of_q.split(totals.T)
    grads = [
        passes.backward(g[None], a[None], b[None], c[None], o[None], t.T[None], scoring.of_sequence(index), stream)
        for index, (g, a, b, c, o, t) in enumerate(zip(*parts, strict=True))
    ]
    grad_q, grad_k, grad_v = ([each[0] for each in column] for column in zip(*grads, strict=True))
    return of_q.join(grad_q), of_k.join(grad_k), of_k.join(grad_v)
