"""Integer arithmetic that keeps a block as a base and steps, and comparisons that its extremes settle."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from torchport.kernels.triton.engine import dtypes
from torchport.kernels.triton.engine.block import Block, Shape, offsets, span_of
from torchport.kernels.triton.engine.boxes import Box
from torchport.kernels.triton.engine.casts import fits

_SAFE = 1 << 61  # a difference of two such values cannot overflow


def _combined_steps(function: Any, a: Block, b: Block) -> Shape | None:
    if b.steps is None:
        return a.steps
    steps = tuple(map(function, a.steps or (0,) * len(b.steps), b.steps))
    return steps if any(steps) else None


def added(a: Block, b: Block, is_negated: bool = False) -> Block | None:
    """The sum or difference of two aligned blocks on the host. None if it might overflow."""
    (a_low, a_high), (b_low, b_high) = a.span(), b.span()
    span = (a_low - b_high, a_high - b_low) if is_negated else (a_low + b_low, a_high + b_high)
    if not fits(span, a.dtype) or max(a_high, b_high) >= 1 << 63:
        return None
    function = operator.sub if is_negated else operator.add
    made = Block(function(a.base, b.base), a.dtype, a.shape, _combined_steps(function, a, b), a.memory)
    made.known_span = span
    return made


def scaled(a: Block, factor: int) -> Block | None:
    low, high = a.span()
    span = (low * factor, high * factor) if factor >= 0 else (high * factor, low * factor)
    if not fits(span, a.dtype) or factor >= 1 << 63:
        return None
    if factor == 0:
        return Block(0, a.dtype, a.shape)
    made = Block(a.base * factor, a.dtype, a.shape, a.steps and tuple([step * factor for step in a.steps]))
    made.known_span = span
    return made


def divided(a: Block, divisor: int, wants_remainder: bool) -> Block | None:
    """For a block with steps in which each program's elements all have the same quotient, as in `rows % M`."""
    if divisor <= 0 or divisor > _SAFE or a.span()[0] < 0:
        return None
    low, high = span_of(0, a.steps, a.shape)
    quotient = (a.base + low) // divisor
    if np.any(quotient != (a.base + high) // divisor):
        return None
    if wants_remainder:
        return Block(a.base - quotient * divisor, a.dtype, a.shape, a.steps)
    return Block(quotient, a.dtype, a.shape)


def at_least(a: Block, b: Block, margin: int) -> Block | None:
    """`a >= b + margin`, for two aligned blocks on the host."""
    (a_low, a_high), (b_low, b_high) = a.span(), b.span()
    if min(a_low, b_low) < max(a.dtype.lowest, -_SAFE) or max(a_high, b_high) > _SAFE:
        return None
    shape = a.shape
    if a_low >= b_high + margin or a_high < b_low + margin:
        return Block(a_low >= b_high + margin, dtypes.int1, shape)
    base, steps = a.base - b.base - margin, _combined_steps(operator.sub, a, b)
    least, most = span_of(base, None, shape)
    low, high = span_of(0, steps, shape)
    if least + low >= 0 or most + high < 0:
        return Block(least + low >= 0, dtypes.int1, shape)
    if steps is None:
        return Block(base >= 0, dtypes.int1, shape)
    if least == most:
        base = least
    axes = [axis for axis, step in enumerate(steps) if step]
    if len(axes) == 1 and (type(base) is int or base.size == len(base)):
        return Block(Box.not_negative(base, steps[axes[0]], axes[0], shape), dtypes.int1, shape)
    narrow = np.int16 if high - low < 1 << 14 else np.int64  # which is several times faster
    threshold = np.clip(-base, low, high + 1).astype(narrow)
    return Block(offsets(steps, shape).astype(narrow) >= threshold, dtypes.int1, shape)


def as_box(mask: Block) -> Box | None:
    base = mask.base
    if type(base) is np.ndarray and mask.shape and base.size == len(base):
        return Box.of_programs(base, len(mask.shape))
    return base if type(base) is Box else None
