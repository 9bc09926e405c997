"""Pairwise distances, a block of rows at a time so that memory stays bounded."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from torchport.ops.replacements.table import replaces, require, require_floats, row_blocks, widened


def _above_diagonal(x: Tensor) -> Tensor:
    rows = torch.arange(len(x), device=x.device)
    return rows[:, None] < rows


@replaces("_pdist_forward")
def pdist(self: Tensor, p: float = 2.0) -> Tensor:
    require_floats(self)
    require(self.dim() == 2, p >= 0)
    x = widened(self)
    square = x.new_empty(len(x), len(x))
    for rows in row_blocks(len(x), x.numel()):
        square[rows, rows.start :] = torch.linalg.vector_norm(x[rows, None] - x[rows.start :], p, dim=-1)
    return square.masked_select(_above_diagonal(x)).to(self.dtype)


@replaces("_pdist_backward")
def pdist_backward(grad: Tensor, self: Tensor, p: float, distances: Tensor) -> Tensor:
    require_floats(self, grad, distances)
    require(self.dim() == 2, grad.shape == distances.shape == (math.comb(len(self), 2),))
    above = _above_diagonal(self)

    def symmetric(condensed: Tensor) -> Tensor:
        upper = self.new_zeros(above.shape).masked_scatter(above, condensed)
        return upper + upper.T

    return cdist_backward(symmetric(grad), self, self, p, symmetric(distances))


@replaces("_cdist_backward")
def cdist_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, distances: Tensor) -> Tensor:
    require_floats(x1, x2, grad, distances)
    require(x1.shape[:-2] == x2.shape[:-2], x2.numel(), grad.shape == distances.shape == (*x1.shape[:-1], x2.shape[-2]))
    if p == 0:
        return x1.new_zeros(x1.shape)
    blocks = []
    for rows in row_blocks(x1.shape[-2], x2.numel()):
        differences = widened(x1[..., rows, None, :]) - x2[..., None, :, :]
        weights, lengths = widened(grad[..., rows, :, None]), distances[..., rows, :, None]
        blocks.append(_norm_gradient(differences, weights, lengths, p).sum(-2))
    return torch.cat(blocks, -2).to(x1.dtype)


def _norm_gradient(differences: Tensor, weights: Tensor, lengths: Tensor, p: float) -> Tensor:
    if p == 1:
        return differences.sign() * weights
    if p == 2:
        return differences.mul_((weights / lengths).masked_fill(lengths == 0, 0))
    if p == math.inf:
        return differences.sign() * weights * (differences.abs().to(lengths.dtype) == lengths)
    slopes = differences.sign() * (differences.abs() / lengths).pow(p - 1)
    return slopes.masked_fill((differences == 0) | (lengths == 0), 0) * weights
