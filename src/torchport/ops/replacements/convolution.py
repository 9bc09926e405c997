"""Convolutions that mps refuses: too long ones in tiles, and half-precision transposed ones in float32.

Each tile goes through the dispatcher again, so a second dimension that is too long is split in its turn.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchport.ops.replacements.table import replaces, require, widened

LONGEST = 2**16  # of any dimension of a result, before macOS 15.1

aten = torch.ops.aten
Sizes = Sequence[int]


class Axis(NamedTuple):
    """The batch or a spatial dimension; the batch is like one with a kernel of size 1."""

    dim: int
    stride: int
    padding: int
    reach: int  # of the dilated kernel

    def span(self, windows: int) -> int:
        return (windows - 1) * self.stride + self.reach

    def windows(self, size: int) -> int:
        return (size + 2 * self.padding - self.reach) // self.stride + 1

    def tiles(self, windows: int) -> Iterator[tuple[tuple[int, int, int], tuple[int, int, int]]]:
        """Arguments of `narrow`: for a run of windows, and for the padded elements under them."""
        step = (LONGEST - self.reach) // self.stride + 1
        require(step > 0)
        for start in range(0, windows, step):
            count = min(step, windows - start)
            yield (self.dim, start, count), (self.dim, start * self.stride, self.span(count))

    def padded(self, x: Tensor) -> Tensor:
        return pad(x, [0, 0] * (x.dim() - 1 - self.dim) + [self.padding] * 2)

    def without(self, paddings: Sizes) -> list[int]:
        return [0 if dim == self.dim else each for dim, each in enumerate(paddings, 2)]


def _axes(weight: Tensor, padding: Sizes, stride: Sizes, dilation: Sizes) -> list[Axis]:
    reaches = [spacing * (size - 1) + 1 for spacing, size in zip(dilation, weight.shape[2:], strict=True)]
    return [Axis(0, 1, 0, 1), *map(Axis, range(2, weight.dim()), stride, padding, reaches)]


def _too_long(x: Tensor, axes: list[Axis]) -> Axis:
    found = [axis for axis in axes if axis.windows(x.shape[axis.dim]) > LONGEST]
    require(found)
    return found[0]


@replaces("_mps_convolution")
def convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, padding: Sizes, stride: Sizes, dilation: Sizes, groups: int
) -> Tensor:
    axis = _too_long(x, _axes(weight, padding, stride, dilation))
    geometry = stride, axis.without(padding), dilation, False, [0] * len(padding), groups
    padded, tiles = axis.padded(x), axis.tiles(axis.windows(x.shape[axis.dim]))
    pieces = [aten.convolution(padded.narrow(*under).contiguous(), weight, bias, *geometry) for _, under in tiles]
    return torch.cat(pieces, axis.dim)


@replaces("mps_convolution_backward")
def convolution_backward(
    x: Tensor,
    grad: Tensor,
    weight: Tensor,
    padding: Sizes,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    axis = _too_long(x, _axes(weight, padding, stride, dilation))
    geometry = stride, axis.without(padding), dilation, False, [0] * len(padding), groups
    padded, mask = axis.padded(x), [*wanted[:2], False]
    for_x, for_weight = torch.zeros_like(padded), torch.zeros_like(widened(weight))
    for windows, under in axis.tiles(grad.shape[axis.dim]):
        pieces = grad.narrow(*windows).contiguous(), padded.narrow(*under).contiguous()
        parts = aten.convolution_backward(*pieces, weight, None, *geometry, mask)
        if wanted[0]:
            for_x.narrow(*under).copy_(for_x.narrow(*under) + parts[0])
        if wanted[1]:
            for_weight += parts[1]
    return (
        for_x.narrow(axis.dim, axis.padding, x.shape[axis.dim]).contiguous() if wanted[0] else None,
        for_weight.to(weight.dtype) if wanted[1] else None,
        grad.sum([0, *range(2, grad.dim())]) if wanted[2] else None,
    )


@replaces("_mps_convolution_transpose")
def convolution_transpose(
    x: Tensor, weight: Tensor, padding: Sizes, output_padding: Sizes, stride: Sizes, dilation: Sizes, groups: int
) -> Tensor:
    if x.dim() == 5 and x.element_size() == 2:
        geometry = stride, padding, dilation, True, output_padding, groups
        return aten.convolution(x.float(), weight.float(), None, *geometry).to(x.dtype)
    axes = [axis for axis in _axes(weight, padding, stride, dilation) if axis.span(x.shape[axis.dim]) > LONGEST]
    require(axes)
    axis, result = axes[0], None
    geometry = stride, axis.without(padding), dilation, True, axis.without(output_padding), groups
    length = axis.span(x.shape[axis.dim]) + (output_padding[axis.dim - 2] if axis.dim else 0)
    for windows, under in axis.tiles(x.shape[axis.dim]):
        piece = aten.convolution(x.narrow(*windows).contiguous(), weight, None, *geometry)
        if result is None:
            result = piece.new_zeros([length if dim == axis.dim else size for dim, size in enumerate(piece.shape)])
        result.narrow(*under).copy_(result.narrow(*under) + piece)
    assert result is not None
    return result.narrow(axis.dim, axis.padding, length - 2 * axis.padding).contiguous()


@replaces("mps_convolution_transpose_backward")
def convolution_transpose_backward(
    x: Tensor,
    grad: Tensor,
    weight: Tensor,
    padding: Sizes,
    output_padding: Sizes,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """A transposed convolution is the gradient of a plain one, so the two change places."""
    require(*(extra < step for extra, step in zip(output_padding, stride, strict=True)))
    geometry = stride, padding, dilation, False, [0] * len(padding), groups
    return (
        aten.convolution(grad, weight, None, *geometry) if wanted[0] else None,
        aten.convolution_backward(x, grad, weight, None, *geometry, [False, True, False])[1] if wanted[1] else None,
    )
