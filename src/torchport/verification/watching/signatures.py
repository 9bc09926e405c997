"""What makes a call new: its op, and the dtype, layout, offset, size class and scalar class of each argument."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from torchport.verification.checking.memory import contiguous_stride, span

_NAMED = (str, bool, torch.dtype, torch.device, torch.layout, torch.memory_format)


def signature(overload: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    return hash((overload, *map(_describe, args), *kwargs, *map(_describe, kwargs.values())))


def size_class(number: int) -> int:
    """A power of two is a class of its own, so that a limit at it and one just above it are both crossed."""
    return number.bit_length() + (number - 1).bit_length() if number > 0 else number and -size_class(-number) - 1


def _float_class(number: float) -> Hashable:
    """Coarse, because an optimizer or a schedule makes new ones at every step."""
    if number in (0, 1, -1) or not math.isfinite(number):
        return repr(number)
    size = abs(number)
    return number < 0, size < 1e-6, size < 1, size > 65504


@functools.lru_cache(maxsize=4096)
def _geometry(shape: tuple[int, ...], stride: tuple[int, ...]) -> int:
    count = math.prod(shape)
    order = sorted(range(len(shape)), key=stride.__getitem__)
    layout = stride == contiguous_stride(shape) or (*order, span(shape, stride) == count, 0 in stride, 1 in stride)
    return hash((*map(size_class, shape), size_class(count), layout))


def _describe(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_nested:
            return value.layout, value.dtype
        offset = value.storage_offset()
        geometry = _geometry(value.shape, value.stride())
        return value.dtype, value.is_cpu, geometry, offset and (1 if offset % 4 else 2), value.is_conj()
    if isinstance(value, list | tuple):
        described = map(_describe, value)
        return tuple(described) if len(value) <= 8 else frozenset(described)
    if value is None or isinstance(value, _NAMED):
        return value
    if isinstance(value, int):
        return "int", size_class(value)
    return _float_class(value) if isinstance(value, float) else type(value).__name__


def oddity(shapes: Iterable[tuple[int, ...]]) -> Hashable:
    """For each dimension, whether its size is odd, or else leaves a tile of 8 partly filled."""
    return tuple(map(_oddity, shapes))


@functools.lru_cache(maxsize=4096)
def _oddity(shape: tuple[int, ...]) -> int:
    return hash(tuple(1 if size % 2 else 2 if size % 8 else 0 for size in shape))
