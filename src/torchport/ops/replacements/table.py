"""The table of replacements, and what they share.

A replacement takes the op's arguments without its `out=` ones, and returns new tensors. It serves an op's functional,
in-place and `out=` overloads alike. It accepts only calls that it is sure of: `require` sends the others, wrong ones
included, to the CPU, which computes them or raises PyTorch's own error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

MAX_SCRATCH_ELEMENTS = 2**24  # in one temporary that could otherwise outgrow an op's inputs and outputs

_Replacing = TypeVar("_Replacing", bound=Callable[..., Any])


class Replacement(NamedTuple):
    function: Callable[..., Any]
    takes_out: bool  # it is passed `out`, for the dtype and device of a result that has no input to take them from


class Declined(ValueError):
    """The call is left to the CPU."""


REPLACEMENTS: dict[str, Replacement] = {}  # by "name" or "name.overload"; filled on import and constant afterwards


def replaces(*names: str, takes_out: bool = False) -> Callable[[_Replacing], _Replacing]:
    def register(function: _Replacing) -> _Replacing:
        for name in names:
            if name in REPLACEMENTS:
                raise KeyError(f"{name} has two replacements")
            REPLACEMENTS[name] = Replacement(function, takes_out)
        return function

    return register


def require(*conditions: object) -> None:
    if not all(conditions):
        raise Declined


def require_floats(first: Tensor, *others: Tensor | None) -> None:
    """Tensors of one floating dtype, the first not empty."""
    require(first.is_floating_point(), first.numel(), *(each is None or each.dtype == first.dtype for each in others))


def require_within(values: Tensor, lowest: int, highest: int) -> None:
    """Waits for the device, whose own kernels may read out of bounds without a word."""
    require(not ((values < lowest) | (values > highest)).any())


def widened(tensor: Tensor) -> Tensor:
    """In the precision that kernels accumulate in."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def along(vector: Tensor, dim: int, rank: int) -> Tensor:
    """`vector`, shaped to broadcast along one dimension."""
    return vector.reshape([-1 if each == dim % rank else 1 for each in range(rank)])


def row_blocks(rows: int, elements_per_row: int) -> Iterator[slice]:
    step = max(1, MAX_SCRATCH_ELEMENTS // max(1, elements_per_row))
    return (slice(start, start + step) for start in range(0, rows, step))


def in_format_of(result: Tensor, like: Tensor) -> Tensor:
    is_channels_last = like.is_contiguous(memory_format=torch.channels_last) and not like.is_contiguous()
    memory_format = torch.channels_last if is_channels_last else torch.contiguous_format
    return result.to(like.dtype).contiguous(memory_format=memory_format)
