"""Philox 4x32-10, CUDA's generator, from torch's integer ops. It is a function of a seed, a counter and a thread."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.gpus.random.streams import Position

LOW = 0xFFFFFFFF
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def words_at(position: Position, rounds: Tensor, threads: Tensor) -> Tensor:
    """The four words, as int64 in a last dimension, of these threads in these rounds. The two are broadcast."""
    counters = rounds + (position.counter & LOW)
    a, b = counters & LOW, (counters >> 32) + (position.counter >> 32)
    c, d = threads & LOW, threads >> 32
    keys = position.seed & LOW, position.seed >> 32
    for _ in range(10):
        # A product may wrap, and its bits are still right. Only what is multiplied next has to be cut to 32 bits.
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a = ((second >> 32) ^ b).bitwise_xor_(keys[0]).bitwise_and_(LOW)
        c = ((first >> 32) ^ d).bitwise_xor_(keys[1]).bitwise_and_(LOW)
        b, d = second, first
        keys = (keys[0] + _KEY_STEPS[0]) & LOW, (keys[1] + _KEY_STEPS[1]) & LOW
    return torch.stack([a, b & LOW, c, d & LOW], -1)


def words(position: Position, rounds: int, threads: range, device: torch.device) -> Tensor:
    """Of shape (round, thread, 4)."""
    numbers = torch.arange(threads.start, threads.stop, device=device)
    return words_at(position, torch.arange(rounds, device=device)[:, None], numbers)


def as_uniform(words: Tensor) -> Tensor:
    """In (0, 1], as float32."""
    return words.float().mul_(2**-32).add_(2**-33)


def as_uniform_doubles(words: Tensor) -> Tensor:
    """Two from each four words."""
    return (words[..., 0::2] ^ (words[..., 1::2] << 21)).double().mul_(2**-53).add_(2**-54)


def as_wide_words(words: Tensor) -> Tensor:
    """Two of 64 bits from each four, to be read as unsigned."""
    return (words[..., 0::2] << 32) | words[..., 1::2]


def uniforms(position: Position, rounds: int, threads: range, device: torch.device) -> Tensor:
    return as_uniform(words(position, rounds, threads, device))
