"""Attention's two passes, a block of scores at a time. Nothing that is kept grows faster than the sequence."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchport.ops.attention.passes import dropout_stream
from torchport.ops.attention.scores import scale_for
from torchport.ops.attention.scoring import hide
from torchport.ops.split_attention.shapes import output_shape

_CAUSAL_WIDTHS = 8  # mps compiles a graph for each shape, so causal blocks get only so many numbers of keys
_LONGEST_SUM = 2**14  # M1 and M2 sum past the operands from 32,767 on: https://github.com/pytorch/pytorch/issues/195163

Index = tuple[slice, ...]


class Options(NamedTuple):
    dropout: float
    is_causal: bool
    scale: float | None
    groups: int  # how many query heads share one head of keys and values
    max_scores: int


class Block(NamedTuple):
    """Where a block lies in each operand."""

    queries: Index
    keys: Index
    scores: Index


def empty_output(query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
    return query.new_empty(output_shape(query, key, value, options.groups) or ())


def forward(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, seed: Tensor | None, options: Options
) -> Tensor:
    output = empty_output(query, key, value, options)
    query, key, value, mask = _grouped(options, query, key, value, mask)
    result, stream = _by_query_head(output, options.groups), dropout_stream(seed, query, options.dropout)
    for block in _blocks(result.shape[:-1], key.size(-2), options):
        weights = _weights(block, query, key, mask, options)
        if stream is not None:
            weights = weights * _kept(_part(result, block.queries), weights, options.dropout, stream)
        _part(result, block.queries).copy_(_product(weights, _part(value, block.keys).float()))
    return output


def backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    options: Options,
    wanted: Sequence[bool],
) -> list[Tensor]:
    """The gradients that are wanted, of the query, key, value and mask. Autograd can differentiate this too."""
    operands = query, key, value, mask
    sums = [
        each.new_zeros(each.shape, dtype=torch.float32) if each is not None and is_wanted else None
        for each, is_wanted in zip(operands, wanted, strict=True)
    ]
    query, key, value, mask = _grouped(options, *operands)
    to_query, to_key, to_value, to_mask = _grouped(options, *sums)
    grad, stream = _by_query_head(grad, options.groups), dropout_stream(seed, query, options.dropout)
    scale = scale_for(query, options.scale)
    for block in _blocks(grad.shape[:-1], key.size(-2), options):
        weights = used = _weights(block, query, key, mask, options)
        grad_rows = _part(grad, block.queries).float()
        grad_weights = grad_rows @ _part(value, block.keys).float().mT
        if stream is not None:
            kept = _kept(grad_rows, weights, options.dropout, stream)
            used, grad_weights = weights * kept, grad_weights * kept
        if to_value is not None:
            _add(to_value, block.keys, _product(used.mT, grad_rows))
        grad_scores = weights * (grad_weights - (grad_weights * weights).sum(-1, keepdim=True))
        if to_query is not None:
            _add(to_query, block.queries, _product(grad_scores, _part(key, block.keys).float()) * scale)
        if to_key is not None:
            _add(to_key, block.keys, _product(grad_scores.mT, _part(query, block.queries).float()) * scale)
        if to_mask is not None:
            _add(to_mask, block.scores, grad_scores)
    pairs = zip(sums, operands, strict=True)
    return [total.to(operand.dtype) for total, operand in pairs if total is not None and operand is not None]


def _by_query_head(tensor: Tensor, groups: int) -> Tensor:
    if groups == 1 or tensor.dim() < 3:
        return tensor
    return tensor.unsqueeze(-3) if tensor.size(-3) == 1 else tensor.unflatten(-3, (-1, groups))


def _grouped(options: Options, *operands: Tensor | None) -> list[Tensor]:
    """Views of a query, key, value and mask in which sharing heads is plain broadcasting."""
    groups, views = options.groups, list(operands)
    for position, each in enumerate(operands):
        if each is not None and groups > 1:
            views[position] = each.unsqueeze(-3) if position in (1, 2) else _by_query_head(each, groups)
    return views  # type: ignore[return-value]


def _blocks(rows: Sequence[int], keys: int, options: Options) -> Iterator[Block]:
    """As many whole batch entries, or else heads, or else rows, as fit."""
    room, steps = max(options.max_scores // keys, 1), []
    for size in reversed(rows):
        steps.append(min(room, size))
        room = max(room // size, 1)
    parts = [
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(rows, reversed(steps), strict=True)
    ]
    width, whole = -(-keys // _CAUSAL_WIDTHS), slice(None)
    for *batch, queries in itertools.product(*parts):
        seen = slice(0, min(-(-queries.stop // width) * width, keys) if options.is_causal else keys)
        yield Block((*batch, queries, whole), (*batch, seen, whole), (*batch, queries, seen))


def _part(tensor: Tensor, index: Index) -> Tensor:
    """Dimensions that the tensor broadcasts along stay as they are."""
    own = zip(tensor.shape, index[len(index) - tensor.dim() :], strict=True)
    return tensor[tuple(slice(None) if size == 1 else each for size, each in own)]


def _add(total: Tensor, index: Index, addend: Tensor) -> None:
    part = _part(total, index)
    part.add_(addend.sum_to_size(part.shape))


def _weights(block: Block, query: Tensor, key: Tensor, mask: Tensor | None, options: Options) -> Tensor:
    scaled = _part(query, block.queries).float() * scale_for(query, options.scale)
    scores = scaled @ _part(key, block.keys).float().mT
    if options.is_causal:
        rows, columns = (torch.arange(each.start, each.stop, device=query.device) for each in block.scores[-2:])
        scores = scores + hide(columns > rows[:, None], scores.dtype)
    if mask is None:
        return scores.softmax(-1)
    mask = _part(mask, block.scores)
    scores = scores + (hide(~mask, scores.dtype) if mask.dtype == torch.bool else mask)
    sees_nothing = scores.amax(-1, keepdim=True) == -torch.inf
    return scores.masked_fill(sees_nothing, 0).softmax(-1).masked_fill(sees_nothing, 0)


def _kept(rows: Tensor, weights: Tensor, dropout: float, stream: torch.Generator) -> Tensor:
    chances = torch.rand(*rows.shape[:-1], weights.size(-1), generator=stream, device=rows.device, dtype=weights.dtype)
    return (chances >= dropout).float() * (1 / (1 - dropout) if dropout < 1 else 0)


def _product(left: Tensor, right: Tensor) -> Tensor:
    pairs = zip(left.split(_LONGEST_SUM, -1), right.split(_LONGEST_SUM, -2), strict=True)
    first, *others = (one @ other for one, other in pairs)
    return sum(others, first)
