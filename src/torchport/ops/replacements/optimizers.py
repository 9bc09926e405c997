"""Fused optimizer and gradient scaler steps, which would otherwise send every parameter to the CPU and back."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from torchport.ops.replacements.table import replaces, require, widened


@replaces("_amp_foreach_non_finite_check_and_unscale_")
def unscale(grads: Sequence[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    require(found_inf.numel() == inverse_scale.numel() == 1, *(grad.is_floating_point() for grad in grads))
    for grad in grads:
        found_inf.masked_fill_(~grad.isfinite().all(), 1.0)
        grad.copy_(widened(grad) * inverse_scale.reshape(()))


@replaces("_fused_adagrad_")
def adagrad(
    params: Sequence[Tensor],
    grads: Sequence[Tensor],
    square_sums: Sequence[Tensor],
    steps: Sequence[Tensor],
    *,
    lr: float | Tensor,
    lr_decay: float,
    weight_decay: float,
    eps: float,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    require(len(params) == len(grads) == len(square_sums) == len(steps), *(p.is_floating_point() for p in params))
    if found_inf is not None and found_inf.item() == 1:
        return
    rate = float(lr)
    for param, grad, square_sum, step in zip(params, grads, square_sums, steps, strict=True):
        slope = widened(grad)
        if grad_scale is not None:
            slope = slope / grad_scale.reshape(())
            grad.copy_(slope)
        slope = -slope if maximize else slope
        slope = slope.add(param, alpha=weight_decay) if weight_decay else slope
        total = widened(square_sum).addcmul(slope, slope)
        square_sum.copy_(total)
        divisor = total.sqrt_().add_(eps)
        divisor = divisor * (1 + (step - 1) * lr_decay) if lr_decay else divisor
        param.copy_(widened(param).addcdiv(slope, divisor, value=-rate))
