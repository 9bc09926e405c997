"""The multi-class and multi-label hinge losses."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from torchport.ops.replacements.table import replaces, require, require_floats, require_within, row_blocks, widened

NONE, MEAN, SUM = range(3)


def _as_rows(self: Tensor, target: Tensor) -> Tensor:
    require(self.dim() <= 2, target.dtype == torch.int64)
    return widened(torch.atleast_2d(self))


def _reduced(losses: Tensor, reduction: int, is_batch: bool) -> Tensor:
    return losses if reduction == NONE and is_batch else losses.mean() if reduction == MEAN else losses.sum()


def _row_weights(grad: Tensor, scores: Tensor, reduction: int) -> Tensor:
    require(grad.numel() == (len(scores) if reduction == NONE else 1))
    return widened(grad).reshape(-1, 1) / (scores.numel() if reduction == MEAN else scores.shape[1])


def _hinges(self: Tensor, target: Tensor, p: float, margin: float, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """By how much each wrong class comes too near to the right one; and the right ones, as a column."""
    require_floats(self, weight)
    scores, right = _as_rows(self, target), target.reshape(-1, 1)
    require(p in (1, 2), target.dim() <= 1, len(right) == len(scores))
    require(weight is None or weight.shape == scores.shape[1:])
    require_within(right, 0, scores.shape[1] - 1)
    gaps = (margin - scores.gather(1, right) + scores).scatter_(1, right, 0.0)
    return torch.where(gaps > 0, gaps, 0.0), right


@replaces("multi_margin_loss")
def multi_margin_loss(
    self: Tensor, target: Tensor, p: float = 1, margin: float = 1, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    hinges, right = _hinges(self, target, p, margin, weight)
    losses = (hinges if p == 1 else hinges.square()).mean(1)
    losses = losses if weight is None else losses * weight[right[:, 0]]
    return _reduced(losses, reduction, target.dim() > 0).to(self.dtype)


@replaces("multi_margin_loss_backward")
def multi_margin_loss_backward(
    grad: Tensor,
    self: Tensor,
    target: Tensor,
    p: float,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    hinges, right = _hinges(self, target, p, margin, weight)
    scale = _row_weights(grad, hinges, reduction)
    slopes = (hinges.sign() if p == 1 else 2 * hinges) * (scale if weight is None else scale * weight[right])
    return slopes.scatter_(1, right, -slopes.sum(1, keepdim=True)).view(self.shape).to(self.dtype)


class _Labels:
    """Each row of the target lists its labels, and ends at the first -1."""

    def __init__(self, self_: Tensor, target: Tensor) -> None:
        require_floats(self_)
        require(target.shape == self_.shape)
        self.scores, rows = _as_rows(self_, target), torch.atleast_2d(target)
        require_within(rows, -1, rows.shape[1] - 1)
        is_listed = (rows < 0).cumsum(1) == 0
        most = max(1, int(is_listed.sum(1).max()))
        self.is_listed, self.classes = is_listed[:, :most], rows[:, :most].clamp(min=0)
        counts = torch.zeros_like(self.scores).scatter_add(1, self.classes, self.is_listed.to(self.scores.dtype))
        self.is_label = counts > 0

    def hinges(self) -> Iterator[tuple[slice, Tensor]]:
        """For each block of rows, the hinge of every (label, other class) pair."""
        for rows in row_blocks(len(self.scores), self.classes.shape[1] * self.scores.shape[1]):
            scores = self.scores[rows]
            gaps = (1 - scores.gather(1, self.classes[rows]))[:, :, None] + scores[:, None]
            counts = (gaps > 0) & self.is_listed[rows, :, None] & ~self.is_label[rows, None]
            yield rows, torch.where(counts, gaps, 0.0)


@replaces("multilabel_margin_loss_forward")
def multilabel_margin_loss(self: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    labels = _Labels(self, target)
    losses = torch.cat([hinges.sum((1, 2)) for _, hinges in labels.hinges()]) / labels.scores.shape[1]
    loss = _reduced(losses, reduction, self.dim() == 2)
    return loss.to(self.dtype), labels.is_label.view(target.shape).to(self.dtype)


@replaces("multilabel_margin_loss_backward")
def multilabel_margin_loss_backward(
    grad: Tensor, self: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    labels, blocks = _Labels(self, target), []
    for rows, hinges in labels.hinges():
        active = hinges.sign()
        blocks.append(active.sum(1).scatter_add(1, labels.classes[rows], -active.sum(2)))
    return (torch.cat(blocks) * _row_weights(grad, labels.scores, reduction)).view(self.shape).to(self.dtype)
