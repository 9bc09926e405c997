"""Writing memory, and adding to it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from torchport.kernels.triton.engine import tiles
from torchport.kernels.triton.engine.block import Block, Shape
from torchport.kernels.triton.engine.casts import encoded
from torchport.kernels.triton.engine.context import compute, mutate, now, upload
from torchport.kernels.triton.engine.memory import Memory, each_memory
from torchport.kernels.triton.engine.recording import crop, write_view
from torchport.kernels.triton.engine.tiles import Piece, Tile


def store(pointer: Block, mask: Block, value: Block, adds: bool = False) -> None:
    """The three blocks have one shape. Of several writes to one address, any one wins, as on a GPU."""
    memory = pointer.memory
    if type(memory) is tuple:
        for plain_pointer, its_mask in each_memory(pointer, mask):
            store(plain_pointer, its_mask, value, adds)
        return
    pieces, _ = tiles.pieces_of(tiles.tile_of(pointer), mask)
    if pieces:
        now.launch.writes += 1
        memory.before_writing()
        values = encoded(value.tensor(), value.dtype)
        for piece in pieces:
            _write_piece(memory, piece, values, adds)


def _write_piece(memory: Memory, piece: Piece, values: torch.Tensor, adds: bool) -> None:
    programs, ranges, tile, mask = piece
    if programs is not None and values.shape[0] > 1:
        if type(programs) is slice:
            values = compute(torch.narrow, values, 0, programs.start, programs.stop - programs.start)
        else:
            values = compute(torch.index_select, values, 0, upload(programs))
    if ranges is not None:
        values = compute(crop, values, tiles.within(values.shape, ranges))
    distinct = tiles.without_repeats(tile, mask)
    if mask is None and len(tile.starts) > 1 and (tile.starts == tile.starts[0]).all():
        distinct = distinct._replace(starts=tile.starts[:1])
    sizes = (len(distinct.starts) if mask is None else max(len(distinct.starts), len(mask)), *distinct.shape)
    if adds:
        everyone = (len(now.launch.programs if programs is None else now.launch.programs[programs]), *tile.shape)
        if everyone != sizes:
            values = compute(_sum_repeats, values, everyone, sizes)
    elif any(given > size for given, size in zip(values.shape, sizes, strict=True)):
        values = compute(crop, values, tuple([slice(-size, None) for size in sizes]))
    _write(memory, distinct, mask, values, sizes, adds)


def _sum_repeats(values: torch.Tensor, everyone: Shape, sizes: Shape) -> torch.Tensor:
    axes = [axis for axis, size in enumerate(sizes) if size < everyone[axis]]
    return values.expand(everyone).sum(axes, keepdim=True, dtype=values.dtype)


def _write(memory: Memory, tile: Tile, mask: np.ndarray | None, values: torch.Tensor, sizes: Shape, adds: bool) -> None:
    if mask is None and (view := tiles.as_view(tile)) is not None and not view.overlaps():
        memory.check(view.offset, view.end, "writes")
        if len(view.sizes) > len(sizes) and values.shape[0] > 1:
            values = compute(torch.unflatten, values, 0, view.sizes[: len(view.sizes) - len(tile.shape)])
        mutate(_add_to_view if adds else write_view, memory.flat, *view, values)
        return
    starts, axis = tiles.row_starts(tile, mask)
    length = 1 if axis is None else tile.shape[axis]
    values = compute(_as_runs, values, sizes, axis)
    if mask is not None:
        starts, mask = np.broadcast_arrays(starts, mask)
        kept = np.flatnonzero(mask)
        starts, values = starts.reshape(-1)[kept], compute(torch.index_select, values, 0, upload(kept))
    rows = tiles.as_rows(starts.reshape(-1), None, length)
    memory.check(rows.table.offset, rows.table.end, "writes")
    if not adds and tiles.are_few_long_runs(rows, length):
        mutate(_write_runs, memory.flat, starts.reshape(-1).tolist(), values)
    else:
        mutate(_write_rows, memory.flat, rows.table, upload(rows.picked), values, adds)


def _as_runs(values: torch.Tensor, sizes: Shape, axis: int | None) -> torch.Tensor:
    values = values.expand(sizes)
    return values.reshape(-1) if axis is None else values.movedim(axis + 1, -1).reshape(-1, sizes[axis + 1])


def _add_to_view(flat: torch.Tensor, sizes: Shape, strides: Shape, offset: int, values: torch.Tensor) -> None:
    flat.as_strided(sizes, strides, offset).add_(values)


def _write_rows(flat: torch.Tensor, table: Any, index: torch.Tensor, values: torch.Tensor, adds: bool) -> None:
    target, width = flat.as_strided(*table), table.sizes[1]
    target, values = (target.view(-1), values.reshape(-1)) if width == 1 else (target, values.reshape(-1, width))
    if adds:
        target.index_add_(0, index, values)
    else:
        target.index_put_((index,), values)


def _write_runs(flat: torch.Tensor, starts: list[int], values: torch.Tensor) -> None:
    for start, run in zip(starts, values.unbind(), strict=True):
        flat[start : start + len(run)] = run
