"""Batch normalization with the statistics of all ranks, in ops that every device has."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, group: Any) -> torch.Tensor:
        ctx.group = group
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:  # type: ignore[override]
        return _SumOverRanks.apply(gradient, ctx.group), None


def normalize_over_ranks(layer: Any, batch: torch.Tensor) -> torch.Tensor:
    values = batch.to(torch.promote_types(batch.dtype, torch.float32))
    dims, shape = [0, *range(2, batch.dim())], [1, -1] + [1] * (batch.dim() - 2)
    local_count = values.new_full((1,), batch.numel() // batch.shape[1])
    sums = _SumOverRanks.apply(torch.cat([values.sum(dims), local_count]), layer.process_group)
    count = sums[-1].detach()
    mean = sums[:-1] / count
    centred = values - mean.view(shape)
    variance = _SumOverRanks.apply(centred.square().sum(dims), layer.process_group) / count
    if layer.track_running_stats:
        with torch.no_grad():
            layer.num_batches_tracked += 1
            momentum = 1 / int(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
            layer.running_mean.lerp_(mean.to(layer.running_mean.dtype), momentum)
            layer.running_var.lerp_((variance * count / (count - 1)).to(layer.running_var.dtype), momentum)
    normalized = centred * torch.rsqrt(variance + layer.eps).view(shape)
    if layer.weight is not None:
        normalized = normalized * layer.weight.view(shape)
    if layer.bias is not None:
        normalized = normalized + layer.bias.view(shape)
    return normalized.to(batch.dtype)
