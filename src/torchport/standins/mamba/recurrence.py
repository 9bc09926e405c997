"""All states of `h[t] = decay[t] * h[t - 1] + drive[t]`, in linear work and a logarithmic number of ops."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def linear_recurrence(decay: Tensor, drive: Tensor, start: Tensor) -> Tensor:
    """Time is the first dimension, and `start` is the state before it. Nothing is divided, so decays may underflow."""
    return _Recurrence.apply(decay, drive, start)


def _scan(decay: Tensor, drive: Tensor, start: Tensor) -> Tensor:
    """Two steps in a row are one step of the same form. That gives the odd states, and they give the even ones."""
    states = torch.empty_like(drive, memory_format=torch.contiguous_format)
    states[0] = torch.addcmul(drive[0], decay[0], start)
    if (length := len(drive)) > 1:
        first, second = slice(0, length - 1, 2), slice(1, None, 2)
        odd = _scan(decay[second] * decay[first], torch.addcmul(drive[second], decay[second], drive[first]), start)
        states[1::2] = odd
        if length > 2:
            states[2::2] = torch.addcmul(drive[2::2], decay[2::2], odd[: (length - 1) // 2])
    return states


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, decay: Tensor, drive: Tensor, start: Tensor) -> Tensor:
        states = _scan(decay, drive, start)
        ctx.save_for_backward(decay, states, start)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        decay, states, start = (each.conj().resolve_conj() for each in ctx.saved_tensors)
        # The gradient follows the same recurrence backwards, with the decay of the step after.
        after = -torch.arange(len(decay), device=decay.device) % len(decay)
        total = _scan(decay.index_select(0, after), upstream.flip(0), torch.zeros_like(start)).flip(0)
        return total * torch.cat([start[None], states[:-1]]), total, total[0] * decay[0]
