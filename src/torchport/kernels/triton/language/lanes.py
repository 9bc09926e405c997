"""Applying a function that is written for scalars to each element of some blocks."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from torchport.kernels.triton.engine.block import Block, Shape, aligned
from torchport.kernels.triton.engine.casts import as_block
from torchport.kernels.triton.engine.context import compute, now
from torchport.kernels.triton.engine.errors import BlockAsCondition, NotCovered

__all__ = ["map_elementwise"]


def apply_to_elements(function: Any, blocks: list[Block]) -> list[Block]:
    """The blocks have one shape. The function gets them whole, unless it branches on an element."""
    launch, shape = now.launch, blocks[0].shape
    programs = launch.programs
    try:
        return [each.expanded(shape) for each in _results(function(*blocks))]
    except BlockAsCondition:
        pass
    lanes, kept = blocks[0].numel, (programs, launch.axis_strides, launch.fixed_batch)
    launch.programs = (programs[:, None] * lanes + np.arange(lanes)).ravel()  # each element runs as a program
    launch.axis_strides = tuple([stride * lanes for stride in launch.axis_strides])
    launch.fixed_batch = len(launch.programs)
    try:
        results = _results(function(*[_reshaped(each, (len(programs), *shape), (-1,)) for each in blocks]))
    finally:
        launch.programs, launch.axis_strides, launch.fixed_batch = kept
    return [_reshaped(each, (len(programs) * lanes,), (-1, *shape)) for each in results]


def _results(value: Any) -> list[Block]:
    return [as_block(each) for each in (value if isinstance(value, tuple) else (value,))]


def _reshaped(x: Block, whole: Shape, sizes: Shape) -> Block:
    if x.is_uniform:
        return Block(x.base, x.dtype, sizes[1:], None, x.memory)
    if x.is_on_device:
        return Block(compute(torch.reshape, compute(torch.Tensor.expand, x.base, whole), sizes), x.dtype, sizes[1:])
    return Block(np.broadcast_to(x.array(), whole).reshape(sizes), x.dtype, sizes[1:], None, x.memory)


def map_elementwise(scalar_fn: Any, *args: Any, pack: int = 1) -> Any:
    if pack != 1:
        raise NotCovered("`map_elementwise` with a `pack` is not covered")
    results = apply_to_elements(scalar_fn, aligned(*map(as_block, args)))
    return results[0] if len(results) == 1 else tuple(results)
