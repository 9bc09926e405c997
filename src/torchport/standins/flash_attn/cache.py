"""Decoding with a cache of keys and values, which is paged or has a batch entry for each sequence."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.ops.attention.packing import Packing, places_in_pages
from torchport.ops.attention.scoring import Scoring
from torchport.standins.flash_attn import layouts
from torchport.standins.flash_attn.rotary import rotate


class Cache(NamedTuple):
    k: Tensor
    v: Tensor
    lengths: int | Tensor | None  # of each sequence, with its left padding; None if the cache is full
    slots: Tensor | None  # the row of the cache, or of its page table, that each sequence has
    left_padding: Tensor | None
    table: Tensor | None


class Rotation(NamedTuple):
    cos: Tensor | None
    sin: Tensor | None
    interleaved: bool
    positions: Tensor | None = None  # of each sequence's first new token, if not its length


@torch.no_grad()
def append_and_attend(
    q: Tensor,
    cache: Cache,
    k: Tensor | None,
    v: Tensor | None,
    rotation: Rotation,
    scoring: Scoring,
    wants_totals: bool,
    starts_q: Tensor | None = None,
    starts_new: Tensor | None = None,
) -> tuple[Tensor, Any]:
    """Append `k` and `v` to the cache, in place, and attend to all that it then holds."""
    if (k is None) != (v is None) or (rotation.cos is None) != (rotation.sin is None):
        raise ValueError("k and v must be given together, and so must rotary_cos and rotary_sin")
    if k is None and rotation.cos is not None:
        raise ValueError("rotary_cos and rotary_sin need the new k and v")
    sequences = len(q) if starts_q is None else len(starts_q) - 1
    table = cache.table
    if table is None:  # one page for each sequence
        table = (torch.arange(sequences, device=q.device) if cache.slots is None else cache.slots)[:, None]
    elif cache.slots is not None:
        table = table[cache.slots]
    lengths = table.shape[1] * cache.k.shape[1] if cache.lengths is None else cache.lengths
    if not isinstance(lengths, Tensor):
        lengths = torch.full((sequences,), lengths, dtype=torch.int32, device=q.device)
    if k is not None and v is not None:
        if starts_new is None:
            k, v, starts_new = k.flatten(0, 1), v.flatten(0, 1), layouts.starts_of(k)
        queries, starts = (q.flatten(0, 1), layouts.starts_of(q)) if starts_q is None else (q, starts_q)
        is_ordered = scoring.causal or max(scoring.window) >= 0 or bool(scoring.chunk)
        rotated = _append(cache.k, cache.v, table, lengths, queries, starts, k, v, starts_new, *rotation, is_ordered)
        q, lengths = rotated.view(q.shape), lengths + starts_new.diff()
    return layouts.attend(
        q,
        cache.k,
        cache.v,
        scoring,
        wants_totals,
        starts_q=starts_q,
        used_k=lengths,
        table=table,
        skipped=cache.left_padding,
    )


@torch.library.custom_op("torchport::append_to_cache", mutates_args=("k_cache", "v_cache"))
def _append(
    k_cache: Tensor,
    v_cache: Tensor,
    table: Tensor,
    lengths: Tensor,
    q: Tensor,
    starts_q: Tensor,
    k: Tensor,
    v: Tensor,
    starts_new: Tensor,
    cos: Tensor | None,
    sin: Tensor | None,
    interleaved: bool,
    positions: Tensor | None,
    is_ordered: bool,
) -> Tensor:
    """Returns the rotated queries. Unless a mask orders them, they all count as being at the first new position."""
    of_q, of_new, filled = Packing(starts_q, len(q)), Packing(starts_new, len(k)), lengths.tolist()
    queries, firsts = [], filled if positions is None else positions.tolist()
    sequences = table.tolist(), filled, firsts, of_q.split(q), of_new.split(k), of_new.split(v)
    if len({len(each) for each in sequences}) > 1:
        raise ValueError("q, k, v, cache_seqlens and the cache's table must be of the same number of sequences")
    for pages, start, first, query, key, value in zip(*sequences, strict=True):
        if cos is not None and sin is not None:
            key = rotate(key[None], cos, sin, interleaved, first)[0]
            query = rotate(query.unsqueeze(0 if is_ordered else 1), cos, sin, interleaved, first).flatten(0, 1)
        places = places_in_pages(pages, start, start + len(key), k_cache)
        k_cache[places], v_cache[places] = key, value
        queries.append(query)
    return of_q.join(queries)


_append.register_fake(lambda k_cache, v_cache, table, lengths, q, *rest: q.new_empty(q.shape))
