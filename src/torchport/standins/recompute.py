"""Gradients by running a function again, so that nothing inside it is kept from the forward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Step = Callable[..., tuple[Tensor, ...]]


def gradients(function: Step, inputs: Sequence[Tensor | None], upstream: Sequence[Tensor]) -> list[Any]:
    """For each input, its gradient given those of the outputs; None for one that is absent or an integer."""
    leaves = [None if each is None else each.detach() for each in inputs]
    wanted = [
        each.requires_grad_() for each in leaves if each is not None and (each.is_floating_point() or each.is_complex())
    ]
    with torch.enable_grad(), torch.autocast(wanted[0].device.type, enabled=False):
        found = iter(torch.autograd.grad(function(*leaves), wanted, upstream, allow_unused=True))
    return [next(found) if each is not None and each.requires_grad else None for each in leaves]


def recomputed(function: Step, *inputs: Tensor | None) -> tuple[Tensor, ...]:
    """`function(*inputs)` without autocast, keeping only the inputs. It must draw no random numbers.

    `torch.utils.checkpoint` does the same, but imports the compiler and saves the random state at every call.
    """
    return _Recomputed.apply(function, *inputs)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Step, *inputs: Any) -> tuple[Tensor, ...]:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        with torch.autocast(inputs[0].device.type, enabled=False):
            return function(*inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, *gradients(ctx.function, ctx.saved_tensors, upstream)
