"""Random numbers: Philox 4x32 (Salmon and others, 2011), with the keys and counters that give Triton's values."""

from __future__ import annotations

import math
from typing import Any

from torchport.kernels.triton.engine.block import Block
from torchport.kernels.triton.engine.casts import as_block, cast
from torchport.kernels.triton.engine.dtypes import float32, int32, int64, uint32
from torchport.kernels.triton.engine.errors import NotCovered
from torchport.kernels.triton.language import math as functions
from torchport.kernels.triton.language.elementwise import maximum, where

__all__ = """pair_uniform_to_normal philox philox_impl rand rand4x randint randint4x randn randn4x
uint_to_uniform_float""".split()  # noqa: SIM905

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _halves(x: Any) -> tuple[Block, Block]:
    return cast(x, uint32), cast(x >> 32, uint32)


def philox_impl(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: Any = 10) -> tuple[Block, ...]:
    if c0.dtype.primitive_bitwidth != 32:
        raise NotCovered("Philox with counters of 64 bits is not covered")
    if c0.shape:  # a hundred passes over the block belong on the device
        c0 = Block(c0.tensor(), c0.dtype, c0.shape)
    for _ in range(n_rounds):
        low_a, high_a = _halves(cast(c0, int64) * _MULTIPLIERS[0])
        low_b, high_b = _halves(cast(c2, int64) * _MULTIPLIERS[1])
        c0, c1, c2, c3 = high_b ^ c1 ^ k0, low_b, high_a ^ c3 ^ k1, low_a
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return c0, c1, c2, c3


def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: Any = 10) -> tuple[Block, ...]:
    counters = [as_block(each) for each in (c0, c1, c2, c3)]
    c0, c1, c2, c3 = (cast(each, uint32) if each.dtype is int32 else each for each in counters)
    return philox_impl(c0, c1, c2, c3, *_halves(cast(as_block(seed), int64)), n_rounds)


def randint4x(seed: Any, offset: Any, n_rounds: Any = 10) -> tuple[Block, ...]:
    offset = as_block(offset)
    zero = as_block(0, uint32).expanded(offset.shape)
    low, high = _halves(offset) if offset.dtype.primitive_bitwidth > 32 else (cast(offset, uint32), zero)
    return philox(seed, low, high, zero, zero, n_rounds)


def randint(seed: Any, offset: Any, n_rounds: Any = 10) -> Block:
    return randint4x(seed, offset, n_rounds)[0]


def uint_to_uniform_float(x: Block) -> Block:
    """The scale is the largest float32 that keeps every result below 1."""
    bits = x.dtype.primitive_bitwidth
    number = cast(x, int32 if bits == 32 else int64)
    return cast(where(number < 0, ~number, number), float32) * (2.0 ** (1 - bits) * (1 - 2.0**-24))


def rand(seed: Any, offset: Any, n_rounds: Any = 10) -> Block:
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


def rand4x(seed: Any, offsets: Any, n_rounds: Any = 10) -> tuple[Block, ...]:
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


def pair_uniform_to_normal(u1: Block, u2: Block) -> tuple[Block, Block]:
    """The Box-Muller transform."""
    radius, angle = functions.sqrt(functions.log(maximum(u1, 1e-7)) * -2.0), u2 * math.tau
    return radius * functions.cos(angle), radius * functions.sin(angle)


def randn(seed: Any, offset: Any, n_rounds: Any = 10) -> Block:
    return pair_uniform_to_normal(*map(uint_to_uniform_float, randint4x(seed, offset, n_rounds)[:2]))[0]


def randn4x(seed: Any, offset: Any, n_rounds: Any = 10) -> tuple[Block, ...]:
    uniform = rand4x(seed, offset, n_rounds)
    return (*pair_uniform_to_normal(*uniform[:2]), *pair_uniform_to_normal(*uniform[2:]))
