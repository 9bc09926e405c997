"""What the shapes of attention's operands allow. Under torch.compile they may be symbols."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor


def has_more_scores(query: Tensor, key: Tensor, limit: int) -> bool:
    queries, keys = query.shape, key.shape
    if len(queries) < 2 or len(keys) < 2:
        return False
    # Either operand may broadcast over the other's batch.
    limit = limit * queries[-1]
    is_large = (query.numel() * keys[-2] > limit) | (key.numel() * queries[-2] > limit)
    if type(is_large) is bool:
        return is_large
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(is_large)


def can_share_heads(query: Tensor, key: Tensor, value: Tensor) -> bool:
    return min(query.dim(), key.dim(), value.dim()) >= 3 and all(
        each.size(-3) > 0 and query.size(-3) % each.size(-3) == 0 for each in (key, value)
    )


def for_each_head(query: Tensor, shared: Tensor) -> Tensor:
    repeats = query.size(-3) // shared.size(-3)
    return shared if repeats == 1 else shared.repeat_interleave(repeats, -3)


def fit_together(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, groups: int) -> bool:
    if not (query.is_floating_point() and query.dtype == key.dtype == value.dtype and value.dim() >= 2):
        return False
    if query.dtype == torch.float64 or any(each is not None and not each.is_mps for each in (query, key, value, mask)):
        return False
    if query.size(-1) != key.size(-1) or key.size(-2) != value.size(-2) or not value.numel():
        return False
    if (output := output_shape(query, key, value, groups)) is None or mask is None:
        return output is not None
    scores = [*output[:-1], key.size(-2)]
    return mask.dtype in (torch.bool, torch.float32, query.dtype) and _broadcast(scores, mask.shape) == scores


def output_shape(query: Tensor, key: Tensor, value: Tensor, groups: int) -> list[int] | None:
    shared = [(*each.shape[:-3], 1) if groups > 1 else each.shape[:-2] for each in (key, value)]
    batch = _broadcast(query.shape[:-2], *shared)
    return None if batch is None else [*batch, query.size(-2), value.size(-1)]


def _broadcast(*shapes: Sequence[int]) -> list[int] | None:
    """`torch.broadcast_shapes` imports sympy, which takes half a second."""
    result: list[int] = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        first, *others = [size for size in sizes if size != 1] or [1]
        if any(size != first for size in others):
            return None
        result.insert(0, first)
    return result
