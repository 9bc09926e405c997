"""The steps of a batch norm whose statistics are shared between GPUs. Statistics are at least float32, as on CUDA."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.host.round_trip import store


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _other_dims(input: Tensor) -> list[int]:
    return [0, *range(2, input.dim())]


def _by_channel(values: Tensor, input: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (input.dim() - 2))


def _inverse_deviation(variance: Tensor, eps: float) -> Tensor:
    return (variance + eps).rsqrt() if eps else torch.where(variance == 0, 0, variance.rsqrt())


def stats(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(input), _other_dims(input), correction=0)
    return mean, _inverse_deviation(variance, eps)


def normalize(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    inverse: Tensor,
    eps: float,
    *,
    out: Tensor | None = None,
) -> Tensor:
    result = (_wide(input) - _by_channel(mean, input)) * _by_channel(
        inverse if weight is None else inverse * weight, input
    )
    result = (result if bias is None else result + _by_channel(bias, input)).to(input.dtype)
    return result if out is None else store(out, result)


def gather(
    input: Tensor,
    means: Tensor,
    inverses: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    """`means` and `inverses` have a row for each GPU."""
    sizes = (
        counts.to(means.dtype).reshape(-1, 1) if isinstance(counts, Tensor) else torch.full_like(means[:, :1], counts)
    )
    total = sizes.sum()
    mean = (means * sizes).sum(0) / total
    squares = ((inverses.reciprocal().square() - eps + (means - mean).square()) * sizes).sum(0)
    for running, value in ((running_mean, mean), (running_var, squares / (total - 1))):
        if running is not None:
            running.copy_((1 - momentum) * running + momentum * value)
    return mean, (squares / total + eps).rsqrt()


def backward_sums(
    grad: Tensor,
    input: Tensor,
    mean: Tensor,
    inverse: Tensor,
    weight: Tensor | None,
    for_input: bool,
    for_weight: bool,
    for_bias: bool,
) -> tuple[Tensor | None, ...]:
    total = _wide(grad).sum(_other_dims(input))
    centred = (_wide(grad) * (_wide(input) - _by_channel(mean, input))).sum(_other_dims(input))
    dtype = mean.dtype if weight is None else weight.dtype
    return (
        total if for_input else None,
        centred if for_input else None,
        (centred * inverse).to(dtype) if for_weight else None,
        total.to(dtype, copy=True) if for_bias else None,
    )


def backward(
    grad: Tensor,
    input: Tensor,
    mean: Tensor,
    inverse: Tensor,
    weight: Tensor | None,
    total: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    size = counts.sum()
    slope = (_wide(input) - _by_channel(mean, input)) * _by_channel(inverse.square() * centred / size, input)
    scale = _by_channel(inverse if weight is None else inverse * weight, input)
    return ((_wide(grad) - _by_channel(total / size, input) - slope) * scale).to(input.dtype)
