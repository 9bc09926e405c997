"""`tl.where`."""

from __future__ import annotations

import numpy as np
import torch

from torchport.kernels.triton.engine.block import Block, aligned, elementwise
from torchport.kernels.triton.engine.memory import in_one_space


def select(condition: Block, a: Block, b: Block) -> Block:
    """`a` and `b` have one type."""
    condition, a, b = aligned(condition, a, b)
    if condition.is_uniform:
        return a if condition.base else b
    if a.memory is not None:
        a, b = in_one_space((a, b))
    elif a.dtype.is_floating() or condition.is_on_device or a.is_on_device or b.is_on_device:
        return elementwise(torch.where, a.dtype, condition, a, b)
    if a.steps and a.steps == b.steps:
        first, second = (Block(each.base, each.dtype, each.shape).array() for each in (a, b))
        return Block(np.where(condition.array(), first, second), a.dtype, a.shape, a.steps, a.memory)
    return Block(np.where(condition.array(), a.array(), b.array()), a.dtype, a.shape, None, a.memory)
