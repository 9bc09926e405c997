"""Interpolation and its gradient, for every filter.

Each is linear and acts on one dimension at a time. So the CPU's own kernel, applied once to an identity matrix, gives
the exact weights, and the device only has to apply them.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchport.compat.schemas import find_op, signature_of
from torchport.ops.replacements.table import along, in_format_of, replaces, require, require_floats, widened

MAX_SIDE = 8192  # the identity matrix has this many elements squared

_FILTERS = (
    "_upsample_bicubic2d_aa",
    "_upsample_bilinear2d_aa",
    "_upsample_lanczos2d_aa",
    "_upsample_nearest_exact3d",
    "upsample_bicubic2d",
    "upsample_nearest3d",
    "upsample_trilinear3d",
)


@functools.lru_cache(maxsize=256)
def _taps(
    name: str, size: int, new_size: int, options: tuple[Any, ...], rank: int, dtype: torch.dtype, transposed: bool
) -> tuple[Tensor, Tensor]:
    """On the host: for each element of the result, the places that it reads and their weights."""
    ones = [1] * (rank - 1)
    identity = torch.eye(size, dtype=dtype, device="cpu").view(1, size, *ones, size)
    matrix = find_op(f"aten::{name}")(identity, [*ones, new_size], *options).view(size, new_size)
    matrix = matrix if transposed else matrix.T
    is_read = matrix != 0
    places = is_read.byte().topk(max(1, int(is_read.sum(1).max())), dim=1).indices.sort(dim=1).values
    return places.contiguous(), matrix.gather(1, places).contiguous()


def _resample(
    name: str, x: Tensor, sizes: Sequence[int], new_sizes: Sequence[int], options: tuple[Any, ...], transposed: bool
) -> Tensor:
    rank = len(new_sizes)
    require_floats(x)
    require(f"{rank}d" in name, x.dim() == rank + 2, all(0 < side <= MAX_SIDE for side in (*sizes, *new_sizes)))
    flags = int("align_corners" in signature_of(find_op(f"aten::{name}")).arguments)
    scales = (*options[flags:], *[None] * rank)[:rank]
    result = widened(x)
    for dim in range(-rank, 0):
        # Kernels differ on whether an unchanged size with a scale such as 1.05 means a plain copy.
        require(sizes[dim] != new_sizes[dim] or scales[dim] in (None, 1.0))
        line_options = (*options[:flags], *[None] * (rank - 1), scales[dim])
        places, weights = _taps(name, sizes[dim], new_sizes[dim], line_options, rank, result.dtype, transposed)
        weights = along(weights.to(x.device), dim, x.dim())
        terms = result.index_select(dim, places.view(-1).to(x.device)).mul_(weights)
        result = terms.masked_fill_(weights == 0, 0).unflatten(dim, places.shape).sum(dim)  # 0 * inf must not spread
    return in_format_of(result, x)


def _register(name: str) -> None:
    @replaces(name)
    def forward(self: Tensor, output_size: Sequence[int], *options: Any) -> Tensor:
        return _resample(name, self, self.shape[2:], output_size, options, transposed=False)

    @replaces(f"{name}_backward")
    def backward(grad: Tensor, output_size: Sequence[int], input_size: Sequence[int], *options: Any) -> Tensor:
        require(grad.shape == (*input_size[:2], *output_size), len(input_size) == grad.dim())
        return _resample(name, grad, input_size[2:], output_size, options, transposed=True)


for _name in _FILTERS:
    _register(_name)
