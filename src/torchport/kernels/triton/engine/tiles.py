"""Planning a load or store on the host: as strided views where the addresses allow, and else as rows of a table.

No view has more elements than the block or the storage, so it does not matter if a device copies views.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from torchport.kernels.triton.engine.block import Block, Shape, offsets, span_of
from torchport.kernels.triton.engine.indices import as_box

_ELEMENTS_WORTH_A_CALL = 8192  # moving this many costs about as much as calling torch


class Tile(NamedTuple):
    """The addresses `starts + sum(steps[axis] * index)`. `starts` has the programs' axis, and may have the others."""

    starts: np.ndarray
    steps: Shape
    shape: Shape

    def span(self) -> tuple[int, int]:
        return span_of(self.starts, self.steps, self.shape)


class Piece(NamedTuple):
    """Part of an access: some programs (None for all), and a range along each axis (None for the whole block)."""

    programs: slice | np.ndarray | None
    crop: tuple[slice, ...] | None
    tile: Tile
    mask: np.ndarray | None = None


class View(NamedTuple):
    """The arguments of `as_strided`. The programs take one or more leading axes."""

    sizes: Shape
    strides: Shape
    offset: int

    @property
    def end(self) -> int:
        """The highest address."""
        return self.offset + sum(map(operator.mul, self.strides, self.sizes)) - sum(self.strides)

    def overlaps(self) -> bool:
        reach = 0
        for stride, size in sorted(zip(self.strides, self.sizes, strict=True)):
            if size > 1 and stride <= reach:
                return True
            reach += stride * (size - 1)
        return False


class Rows(NamedTuple):
    """`picked` numbers rows of `table`, which make a tensor of `sizes` whose last axis belongs at `axis`."""

    table: View
    picked: np.ndarray
    sizes: Shape
    axis: int | None


def tile_of(pointer: Block) -> Tile:
    starts, shape = pointer.base, pointer.shape
    steps = pointer.steps or (0,) * len(shape)
    if type(starts) is not np.ndarray:
        return Tile(np.array(starts, ndmin=len(shape) + 1), steps, shape)
    for axis in range(len(shape)) if starts.size > len(starts) else ():
        if starts.shape[axis + 1] > 1:  # the starts may be evenly spaced after all, as after `% M`
            gaps = np.diff(starts, axis=axis + 1)
            if gaps.flat[0] == gaps.flat[-1] and (gaps == gaps.flat[0]).all():
                steps = (*steps[:axis], steps[axis] + int(gaps.flat[0]), *steps[axis + 1 :])
                starts = starts.take([0], axis + 1)
    return Tile(starts, steps, shape)


def pieces_of(tile: Tile, mask: Block) -> tuple[list[Piece], int]:
    """The parts that the mask lets through, and how many programs differ in address or mask (1 if none do)."""
    if mask.is_uniform:
        return [Piece(None, None, tile)] if mask.base else [], len(tile.starts)
    box = as_box(mask.to_host())
    if box is not None:
        if len(box.low) == 1:
            return _cropped(tile, None, [*box.low[0].tolist(), *map(min, box.high[0].tolist(), tile.shape)]), len(
                tile.starts
            )
        bounds = np.concatenate((box.low, np.minimum(box.high, tile.shape)), 1)
        count = max(len(tile.starts), len(bounds))
        if (bounds == bounds[0]).all():
            return _cropped(tile, None, bounds[0].tolist()), len(tile.starts)
        kinds = np.ravel_multi_index(tuple(bounds.T), [size + 1 for size in tile.shape * 2])
        distinct, firsts = np.unique(kinds, return_index=True)
        if len(distinct) <= 4 + count * math.prod(tile.shape) // _ELEMENTS_WORTH_A_CALL:
            groups = ((_chosen(kinds == kind), bounds[first]) for kind, first in zip(distinct, firsts, strict=True))
            return [each for programs, limits in groups for each in _cropped(tile, programs, limits.tolist())], count
    truth = mask.array()
    by_program = truth.reshape(len(truth), -1)
    is_whole = by_program.all(1)
    pieces = []
    for chosen, is_masked in ((is_whole, False), (by_program.any(1) & ~is_whole, True)):
        if chosen.any():
            programs = None if chosen.all() else _chosen(chosen)
            part = tile._replace(starts=_of_programs(tile.starts, programs))
            pieces.append(Piece(programs, None, part, _of_programs(truth, programs) if is_masked else None))
    return pieces, max(len(tile.starts), len(truth))


def _chosen(truth: Any) -> slice | np.ndarray:
    rows = np.flatnonzero(truth)
    return slice(int(rows[0]), int(rows[-1]) + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows


def _of_programs(array: np.ndarray, programs: Any) -> np.ndarray:
    return array if programs is None or len(array) == 1 else array[programs]


def _cropped(tile: Tile, programs: Any, bounds: list[int]) -> list[Piece]:
    rank = len(tile.shape)
    lows, highs = bounds[:rank], bounds[rank:]
    shape = tuple([high - low for low, high in zip(lows, highs, strict=True)])
    if min(shape) <= 0:
        return []
    starts = _of_programs(tile.starts, programs)
    if shape == tile.shape:
        return [Piece(programs, None, Tile(starts, tile.steps, shape))]
    crop = tuple(map(slice, lows, highs))
    shift = sum(low * step for low, step in zip(lows, tile.steps, strict=True))
    if starts.size > len(starts):
        starts = starts[within(starts.shape, crop)]
    return [Piece(programs, crop, Tile(starts + shift if shift else starts, tile.steps, shape))]


def within(sizes: Any, crop: tuple[slice, ...]) -> tuple[slice, ...]:
    """The index that crops an array or tensor. An axis of size 1 stands for every element, so it stays."""
    return (slice(None), *[part if size > 1 else slice(None) for size, part in zip(sizes[1:], crop, strict=True)])


def without_repeats(tile: Tile, mask: np.ndarray | None) -> Tile:
    """Shrink each axis along which neither the address nor the mask changes."""
    if all(tile.steps):
        return tile
    sizes = tile.starts.shape if mask is None else np.broadcast_shapes(tile.starts.shape, mask.shape)
    shape = tuple([size if tile.steps[axis] else sizes[axis + 1] for axis, size in enumerate(tile.shape)])
    return Tile(tile.starts, tile.steps, shape)


def as_view(tile: Tile) -> View | None:
    starts = tile.starts
    if starts.size > len(starts) or min(tile.steps, default=0) < 0:
        return None
    starts = starts.reshape(-1)
    sizes: Shape = ()
    strides: Shape = ()
    while len(starts) > 1:  # each pass finds one axis of the grid
        gaps = starts[1:] - starts[:-1]
        gap = gaps.item(0)
        (uneven,) = (gaps != gap).nonzero()
        size = uneven.item(0) + 1 if len(uneven) else len(starts)
        if gap < 0 or len(starts) % size or len(sizes) == 4 or (len(uneven) and ((uneven + 1) % size).any()):
            return None
        sizes, strides, starts = (size, *sizes), (gap, *strides), starts[::size]
    return View((*(sizes or (1,)), *tile.shape), (*(strides or (1,)), *tile.steps), int(starts[0]))


def row_starts(tile: Tile, mask: np.ndarray | None) -> tuple[np.ndarray, int | None]:
    """Where each run of neighbouring elements starts, and the axis of the runs (None for single elements)."""
    axes = [
        axis
        for axis, step in enumerate(tile.steps)
        if step == 1 and tile.starts.shape[axis + 1] == 1 and (mask is None or mask.shape[axis + 1] == 1)
    ]
    axis = max(axes, key=tile.shape.__getitem__, default=None)
    steps = tuple([0 if each == axis else step for each, step in enumerate(tile.steps)])
    return tile.starts + offsets(steps, tile.shape), axis


def as_rows(starts: np.ndarray, axis: int | None, length: int) -> Rows:
    """Runs of `length` as rows of a table whose rows do not overlap."""
    low, high = int(starts.min()), int(starts.max()) + length - 1
    index = (starts - low).reshape(-1)
    width = length
    if length > 1 and (index % length).any():
        width = math.gcd(length, int(np.gcd.reduce(index)))
    if length > 1:
        index = (index // width)[:, None] + np.arange(length // width)
    sizes = starts.shape if axis is None else (*starts.shape[: axis + 1], *starts.shape[axis + 2 :], length)
    return Rows(View(((high + 1 - low) // width, width), (width, 1), low), index.reshape(-1), sizes, axis)


def are_few_long_runs(rows: Rows, length: int) -> bool:
    """Whether copying each run by itself is faster than gathering narrow rows."""
    return rows.table.sizes[1] < 16 and length >= _ELEMENTS_WORTH_A_CALL // 8
