"""Fake quantization, as used in quantization-aware training."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.host.run import run_on_host
from torchport.ops.replacements.table import along, replaces, require, require_floats, require_within, widened

Pair = tuple[Tensor, Tensor]


def _levels(x: Tensor, scale: Tensor, zero_point: Tensor | int) -> Tensor:
    # Kernels multiply by the float32 reciprocal; dividing would round some values to the neighbouring level.
    return (widened(x) * scale.reciprocal()).round() + zero_point


def _fake_quantize(x: Tensor, scale: Tensor, zero_point: Tensor | int, lowest: int, highest: int) -> Pair:
    require_floats(x)
    require(lowest <= highest)
    levels = _levels(x, scale, zero_point)
    kept = levels.clamp(lowest, highest)
    return ((kept.masked_fill(levels.isnan(), lowest) - zero_point) * scale).to(x.dtype), kept == levels


def _scalar(value: Tensor, like: Tensor) -> Tensor:
    return value.reshape(()).float().to(like.device)


def _channels(x: Tensor, axis: int, *vectors: Tensor) -> list[Tensor]:
    require(0 <= axis < x.dim())
    require(*(vector.shape == (x.shape[axis],) for vector in vectors))
    return [along(vector.float(), axis, x.dim()) for vector in vectors]


@replaces("fake_quantize_per_tensor_affine_cachemask")
def per_tensor(self: Tensor, scale: float, zero_point: int, lowest: int, highest: int) -> Pair:
    require(lowest <= zero_point <= highest)
    scales = torch.full((), scale, dtype=torch.float32, device=self.device)
    return _fake_quantize(self, scales, zero_point, lowest, highest)


@replaces("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def per_tensor_switched(self: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, lowest: int, highest: int) -> Pair:
    require(not zero.is_floating_point())
    result, mask = _fake_quantize(self, _scalar(scale, self), _scalar(zero, self), lowest, highest)
    is_off = _scalar(enabled, self) == 0
    return torch.where(is_off, self, result), mask | is_off


@replaces("fake_quantize_per_channel_affine_cachemask")
def per_channel(self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, lowest: int, highest: int) -> Pair:
    require(scale.dtype == torch.float32, zero_point.dtype == torch.int32)
    require_within(zero_point, lowest, highest)
    scales, zeros = _channels(self, axis, scale, zero_point)
    return _fake_quantize(self, scales, zeros, lowest, highest)


@replaces("_fused_moving_avg_obs_fq_helper")
def observe_and_quantize(
    self: Tensor,
    observer_on: Tensor,
    quantizer_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    momentum: float,
    lowest: int,
    highest: int,
    axis: int,
    per_row: bool = False,
    symmetric: bool = False,
) -> Pair:
    """The observer sees only each channel's extremes, so the CPU's kernel can update its few numbers from those."""
    require_floats(self)
    require(scale.dtype == torch.float32, zero_point.dtype == torch.int32, not per_row or 0 <= axis < self.dim())
    rows = self.movedim(axis, 0).reshape(self.shape[axis], -1) if per_row else self.reshape(1, -1)
    extremes = torch.stack([rows.amin(1), rows.amax(1)], 1)
    state = (observer_on, quantizer_on, running_min, running_max, scale, zero_point)
    op = torch.ops.aten._fused_moving_avg_obs_fq_helper.default
    run_on_host(op, (extremes, *state, momentum, lowest, highest, 0, per_row, symmetric), {}, self.device)
    if not quantizer_on.item():
        return self.clone(), torch.ones_like(self, dtype=torch.bool)
    scales, zeros = (along(each, axis, self.dim()) if per_row else _scalar(each, self) for each in (scale, zero_point))
    return _fake_quantize(self, scales, zeros, lowest, highest)


def _learnable(x: Tensor, scale: Tensor, zero: Tensor, axis: int | None, lowest: int, highest: int) -> list[Tensor]:
    require(x.dtype == scale.dtype == zero.dtype == torch.float32, lowest <= 0 <= highest)
    zero = zero.round().clamp(lowest, highest)
    return [_scalar(scale, x), _scalar(zero, x)] if axis is None else _channels(x, axis, scale, zero)


@replaces("_fake_quantize_learnable_per_channel_affine")
def learnable_per_channel(
    self: Tensor, scale: Tensor, zero: Tensor, axis: int | None, lowest: int, highest: int, grad_factor: float = 1.0
) -> Tensor:
    scales, zeros = _learnable(self, scale, zero, axis, lowest, highest)
    return _fake_quantize(self, scales, zeros, lowest, highest)[0]


@replaces("_fake_quantize_learnable_per_tensor_affine")
def learnable_per_tensor(
    self: Tensor, scale: Tensor, zero: Tensor, lowest: int, highest: int, grad_factor: float = 1.0
) -> Tensor:
    return learnable_per_channel(self, scale, zero, None, lowest, highest)


@replaces("_fake_quantize_learnable_per_channel_affine_backward")
def learnable_per_channel_backward(
    grad: Tensor,
    self: Tensor,
    scale: Tensor,
    zero: Tensor,
    axis: int | None,
    lowest: int,
    highest: int,
    grad_factor: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The straight-through gradients of learned step size quantization (Esser et al., 2020)."""
    require_floats(self, grad)
    scales, zeros = _learnable(self, scale, zero, axis, lowest, highest)
    levels = _levels(self, scales, zeros)
    kept = levels.clamp(lowest, highest)
    is_inside, steps = kept == levels, kept - zeros
    by_scale = torch.where(is_inside, (steps * scales - self) * scales.reciprocal(), steps)
    by_zero = torch.where(is_inside, 0.0, -scales)
    for_scale, for_zero = ((grad * each).sum_to_size(scales.shape) * grad_factor for each in (by_scale, by_zero))
    return grad * is_inside, for_scale.reshape(-1), for_zero.reshape(-1)


@replaces("_fake_quantize_learnable_per_tensor_affine_backward")
def learnable_per_tensor_backward(
    grad: Tensor, self: Tensor, scale: Tensor, zero: Tensor, lowest: int, highest: int, grad_factor: float = 1.0
) -> tuple[Tensor, Tensor, Tensor]:
    rounded_up = (zero + 0.5).clamp(lowest, highest).trunc()  # as this kernel does, unlike its forward
    return learnable_per_channel_backward(grad, self, scale, rounded_up, None, lowest, highest, grad_factor)
