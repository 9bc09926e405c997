"""adam_atan2 0.0.3 and its extension: AdamW with atan2 in place of the division (https://arxiv.org/abs/2407.05872)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchport.standins import usage
from torchport.standins.operands import wide

__all__ = ["AdamATan2"]


class AdamATan2(torch.optim.Optimizer):
    def __init__(
        self, params: Any, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), weight_decay: float = 1e-2
    ) -> None:
        if not (lr >= 0 and weight_decay >= 0 and all(0 <= beta < 1 for beta in betas)):
            given = f"lr={lr}, weight_decay={weight_decay}, betas={betas}"
            raise ValueError(f"lr and weight_decay must not be negative, and betas must be in [0, 1): {given}")
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                if weight.grad.is_sparse:
                    raise RuntimeError("AdamATan2 does not support sparse gradients")
                if not (state := self.state[weight]):
                    state["step"] = weight.new_zeros((), dtype=torch.float32)
                    state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weight), torch.zeros_like(weight)
                state["step"] += 1
                tensors: Any = [weight], [weight.grad], [state["exp_avg"]], [state["exp_avg_sq"]], [state["step"]]
                arguments = [*tensors, group["lr"], *group["betas"], group["weight_decay"]]
                adam_atan2_cuda_impl_(*arguments)


@torch.no_grad()
def adam_atan2_cuda_impl_(
    params: Sequence[Tensor],
    grads: Sequence[Tensor],
    exp_avgs: Sequence[Tensor],
    exp_avg_sqs: Sequence[Tensor],
    state_steps: Sequence[Tensor],
    lr: float,
    beta1: float,
    beta2: float,
    weight_decay: float,
) -> None:
    usage.count("adam_atan2", "torch operations")
    for weight, grad, exp_avg, exp_avg_sq, step in zip(params, grads, exp_avgs, exp_avg_sqs, state_steps, strict=True):
        grad = wide(grad)
        mean, square = wide(exp_avg).lerp(grad, 1 - beta1), wide(exp_avg_sq).lerp(grad * grad, 1 - beta2)
        # 1 - beta ** step, without reading the step from the device or cancelling in float32.
        first, second = (-(step.to(grad.dtype) * _logarithm(beta)).expm1() for beta in (beta1, beta2))
        weight.copy_(wide(weight) * (1 - lr * weight_decay) - lr / first * mean.atan2((square / second).sqrt()))
        exp_avg.copy_(mean)
        exp_avg_sq.copy_(square)


def _logarithm(beta: float) -> float:
    return math.log(beta) if beta else -math.inf
