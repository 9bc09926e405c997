"""Adaptive and fractional pooling, done one dimension at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchport.ops.replacements.table import along, in_format_of, replaces, require, require_floats, widened


class Windows(NamedTuple):
    """Along one dimension. The tensors broadcast against the pooled result."""

    first: Tensor
    last: Tensor
    longest: int


def _adaptive_bounds(size: int, count: int) -> tuple[Tensor, Tensor]:
    """On the host: where each of `count` windows over `size` elements starts, and its length."""
    steps = torch.arange(count, device="cpu")
    first = steps * size // count
    return first, ((steps + 1) * size + count - 1) // count - first


def _window_sums(x: Tensor, dim: int, count: int) -> Tensor:
    size = x.shape[dim]
    if size % count == 0:
        return x if size == count else x.unflatten(dim, (count, -1)).sum(dim)
    first, lengths = _adaptive_bounds(size, count)
    offsets = torch.arange(int(lengths.max()), device="cpu")
    places = (first[:, None] + offsets).clamp(max=size - 1).view(-1).to(x.device)
    beyond = (offsets >= lengths[:, None]).view(-1).to(x.device)
    return x.index_select(dim, places).masked_fill_(along(beyond, dim, x.dim()), 0).unflatten(dim, (count, -1)).sum(dim)


def _window_areas(sizes: Sequence[int], counts: Sequence[int], like: Tensor) -> Tensor:
    areas = torch.ones((), dtype=like.dtype, device="cpu")
    for size, count in zip(sizes, counts, strict=True):
        areas = areas[..., None] * _adaptive_bounds(size, count)[1]
    return areas.to(like.device)


def _require_planes(self: Tensor, output_size: Sequence[int], rank: int) -> None:
    require_floats(self)
    require(len(output_size) == rank, self.dim() - rank in (1, 2), min(output_size) > 0)


def _average(self: Tensor, output_size: Sequence[int], rank: int) -> Tensor:
    _require_planes(self, output_size, rank)
    sums = widened(self)
    for dim in range(-rank, 0):
        sums = _window_sums(sums, dim, output_size[dim])
    return in_format_of(sums / _window_areas(self.shape[-rank:], output_size, sums), self)


def _average_backward(grad: Tensor, self: Tensor, rank: int) -> Tensor:
    _require_planes(self, grad.shape[-rank:], rank)
    require(grad.shape[:-rank] == self.shape[:-rank], grad.dtype == self.dtype)
    shares = widened(grad)
    shares = shares / _window_areas(self.shape[-rank:], grad.shape[-rank:], shares)
    # The windows that cover an element are themselves an adaptive window, with the two sizes exchanged.
    for dim in range(-1, -rank - 1, -1):
        shares = _window_sums(shares, dim, self.shape[dim])
    return in_format_of(shares, self)


def _maximum(self: Tensor, windows: Sequence[Windows]) -> tuple[Tensor, Tensor]:
    """The last dimension goes first, so that a tie goes to the earliest element, as in PyTorch's kernels."""
    values, flat, stride = self, None, 1
    for dim in range(-1, -len(windows) - 1, -1):
        first, last, longest = windows[dim]
        offsets = along(torch.arange(longest, device=self.device), dim, self.dim() + 1)
        places = torch.minimum(first.unsqueeze(dim) + offsets, last.unsqueeze(dim)).flatten(dim - 1, dim)
        shape = list(values.shape)
        shape[dim] = places.shape[dim]
        values, offset = values.gather(dim, places.expand(shape)).unflatten(dim, (-1, longest)).max(dim)
        place = torch.minimum(first + offset, last)
        flat = place if flat is None else flat.gather(dim, place) + place * stride
        stride *= self.shape[dim]
    assert flat is not None
    return values.contiguous(), flat.contiguous()


def _adaptive_maximum(self: Tensor, output_size: Sequence[int], rank: int) -> tuple[Tensor, Tensor]:
    _require_planes(self, output_size, rank)
    windows = []
    for dim in range(-rank, 0):
        first, lengths = _adaptive_bounds(self.shape[dim], output_size[dim])
        ends = [along(each, dim, self.dim()).to(self.device) for each in (first, first + lengths - 1)]
        windows.append(Windows(ends[0], ends[1], int(lengths.max())))
    return _maximum(self, windows)


def _fractional_maximum(
    self: Tensor, kernel_size: Sequence[int], output_size: Sequence[int], samples: Tensor, rank: int
) -> tuple[Tensor, Tensor]:
    _require_planes(self, output_size, rank)
    planes = self.shape[:-rank]
    require(len(kernel_size) == rank, min(kernel_size) > 0, samples.dtype == self.dtype == widened(self).dtype)
    require(samples.shape == (*(1, *planes)[-2:], rank))
    windows = []
    for dim in range(-rank, 0):
        slack, count = self.shape[dim] - kernel_size[dim], output_size[dim]
        # The 2D kernel reads its samples width first, and the 3D one refuses windows that fit exactly.
        require(count <= slack + (rank == 2))
        sample = samples[..., -1 - dim if rank == 2 else dim].reshape(*planes, *[1] * rank)
        steps = along(torch.arange(count, device=self.device), dim, self.dim())
        pace = slack / max(count - 1, 1)
        first = ((steps + sample) * pace).long() - (sample * pace).long()
        first = first.masked_fill(steps == count - 1, slack).clamp(0, slack)
        windows.append(Windows(first, first + (kernel_size[dim] - 1), kernel_size[dim]))
    return _maximum(self, windows)


def _maximum_backward(grad: Tensor, self: Tensor, indices: Tensor, rank: int) -> Tensor:
    _require_planes(self, grad.shape[-rank:], rank)
    require(grad.shape == indices.shape, grad.shape[:-rank] == self.shape[:-rank], grad.dtype == self.dtype)
    result = self.new_zeros(self.shape)
    result.flatten(-rank).scatter_add_(-1, indices.flatten(-rank), grad.flatten(-rank))
    return result


def _register(rank: int) -> None:
    average, maximum, fractional = (
        f"{kind}_pool{rank}d" for kind in ("adaptive_avg", "adaptive_max", "fractional_max")
    )
    replaces(average, f"_{average}")(lambda self, size: _average(self, size, rank))
    replaces(f"{average}_backward", f"_{average}_backward")(lambda grad, self: _average_backward(grad, self, rank))
    replaces(maximum)(lambda self, size: _adaptive_maximum(self, size, rank))
    replaces(fractional)(lambda self, kernel, size, samples: _fractional_maximum(self, kernel, size, samples, rank))
    replaces(f"{maximum}_backward", f"{fractional}_backward")(
        lambda grad, self, *rest: _maximum_backward(grad, self, rest[-1], rank)
    )


_register(2)
_register(3)
