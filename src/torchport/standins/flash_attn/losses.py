"""flash_attn's cross entropy, with label smoothing and the z-loss, computed in float32."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from torchport.ops.replacements.table import widened
from torchport.standins import attention, usage

__all__ = ["CrossEntropyLoss", "cross_entropy_loss"]


def cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    precomputed_lse: Tensor | None = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: Any = None,
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and the part of it that is the z-loss. `inplace_backward` only saves memory on CUDA."""
    usage.count("flash_attn's cross entropy", "torch operations")
    refuse_sharding(process_group)
    if logits.dim() != 2 or labels.shape != logits.shape[:1]:
        shapes = f"{tuple(logits.shape)} and {tuple(labels.shape)}"
        raise ValueError(f"logits and labels must be (rows, classes) and (rows), not {shapes}")
    scaled = widened(logits) if logit_scale == 1 else widened(logits) * logit_scale
    totals = scaled.logsumexp(1)
    if precomputed_lse is not None and logit_scale == 1 and not label_smoothing:
        totals = totals + (precomputed_lse - totals).detach()
    classes = labels.long().clamp(0, logits.shape[1] - 1)
    # The real kernel gives a label that is no class a loss of 0, and still the softmax as its gradient.
    target = torch.where(classes == labels, scaled.gather(1, classes[:, None])[:, 0], totals.detach())
    if label_smoothing:
        target = (1 - label_smoothing) * target + label_smoothing * scaled.mean(1)
    z_losses, ignored = lse_square_scale * totals.square(), labels == ignore_index
    return (totals - target + z_losses).masked_fill(ignored, 0), z_losses.detach().masked_fill(ignored, 0)


class CrossEntropyLoss(nn.Module):
    def __init__(
        self,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        logit_scale: float = 1.0,
        lse_square_scale: float = 0.0,
        inplace_backward: bool = False,
        process_group: Any = None,
        return_z_loss: bool = False,
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise NotImplementedError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
        self.ignore_index, self.reduction, self.return_z_loss = ignore_index, reduction, return_z_loss
        self.label_smoothing, self.logit_scale, self.lse_square_scale = label_smoothing, logit_scale, lse_square_scale
        self.inplace_backward, self.process_group = inplace_backward, process_group

    def forward(self, input: Tensor, target: Tensor, precomputed_lse: Tensor | None = None) -> Any:
        options = self.label_smoothing, self.logit_scale, self.lse_square_scale, self.ignore_index
        losses = cross_entropy_loss(input, target, precomputed_lse, *options, self.inplace_backward, self.process_group)
        if self.reduction != "none":
            rows = (target != self.ignore_index).sum() if self.reduction == "mean" else 1
            losses = losses[0].sum() / rows, losses[1].sum() / rows
        return losses if self.return_z_loss else losses[0]


def refuse_sharding(process_group: Any) -> None:
    is_sharded = process_group is not None and torch.distributed.get_world_size(process_group) > 1
    attention.refuse("flash_attn", **{"a process_group of several ranks": is_sharded})
