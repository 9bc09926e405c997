"""The indexing ops of `xformers.ops`, with which DINOv2 drops samples from a residual branch."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from torchport.ops.replacements.table import widened
from torchport.standins import usage

__all__ = ["index_select_cat", "scaled_index_add"]


def scaled_index_add(
    input: Tensor, index: Tensor, source: Tensor, scaling: Tensor | None = None, alpha: float = 1.0
) -> Tensor:
    """`input[index] += alpha * scaling * source`, in place, for indices that are all different."""
    usage.count("xformers' indexing ops", "torch operations")
    added = widened(source) * (alpha if scaling is None else alpha * widened(scaling))
    return input.index_copy_(0, index, (input.index_select(0, index) + added).to(input.dtype))


def index_select_cat(sources: Sequence[Tensor], indices: Sequence[Tensor]) -> Tensor:
    """The chosen rows of each matrix, as one vector."""
    usage.count("xformers' indexing ops", "torch operations")
    return torch.cat([each.index_select(0, index).flatten() for each, index in zip(sources, indices, strict=True)])
