"""Reading memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from torchport.kernels.triton.engine import dtypes, tiles
from torchport.kernels.triton.engine.block import Block, Shape
from torchport.kernels.triton.engine.casts import decoded, nearest, wrapped_array
from torchport.kernels.triton.engine.context import compute, upload
from torchport.kernels.triton.engine.memory import Memory, each_memory
from torchport.kernels.triton.engine.recording import pad
from torchport.kernels.triton.engine.selection import select
from torchport.kernels.triton.engine.tiles import Piece, Tile

_LARGEST_HOST_COPY = 1 << 16


def load(pointer: Block, mask: Block, other: Block) -> Block:
    """The three blocks have one shape, and `other` has the elements' type."""
    memory, dtype = pointer.memory, other.dtype
    if type(memory) is tuple:
        for plain_pointer, its_mask in each_memory(pointer, mask):
            other = load(plain_pointer, its_mask, other)
        return other
    if mask.is_uniform and not mask.base:
        return other
    if not pointer.shape and dtype.is_int():  # it will steer loops and addresses
        if 0 < memory.size <= _LARGEST_HOST_COPY:
            return _load_on_host(pointer, mask, other)
        return _load_on_device(pointer, mask, other).to_host()
    return _load_on_device(pointer, mask, other)


def _load_on_host(pointer: Block, mask: Block, other: Block) -> Block:
    addresses, truth = np.broadcast_arrays(pointer.array(), mask.array())
    if not truth.any():
        return other
    used = addresses[truth]
    pointer.memory.check(int(used.min()), int(used.max()), "reads")
    values = pointer.memory.host_copy()[np.where(truth, addresses, 0)]
    if other.dtype is not dtypes.int1:
        values = wrapped_array(values, other.dtype)
    if not mask.is_uniform:
        values = np.where(truth, values, other.array())
    return Block(nearest(values.item(0), other.dtype) if (values == values[0]).all() else values, other.dtype)


def _load_on_device(pointer: Block, mask: Block, other: Block) -> Block:
    memory, dtype, tile = pointer.memory, other.dtype, tiles.tile_of(pointer)
    if mask.is_on_device and _is_inside(memory, tile):
        return select(mask, Block(decoded(_read(memory, tile, None), dtype), dtype, tile.shape), other)
    pieces, count = tiles.pieces_of(tile, mask)
    if not pieces:
        return other
    if pieces[0].programs is None and pieces[0].crop is None and pieces[0].mask is None:
        return Block(decoded(_read(memory, tile, None), dtype), dtype, tile.shape)
    if any(piece.mask is not None for piece in pieces):
        truth = None if _is_inside(memory, tile) else mask.array()
        return select(mask, Block(decoded(_read(memory, tile, truth), dtype), dtype, tile.shape), other)
    fill = other.tensor()
    sizes = (max(count, len(fill)), *tile.shape)
    if pieces[0].programs is None and fill.numel() == 1:
        values = decoded(_read(memory, pieces[0].tile, None), dtype)
        return Block(compute(pad, values, fill, sizes, (slice(None), *(pieces[0].crop or ()))), dtype, tile.shape)
    parts = [each for piece in pieces for each in _placed(memory, piece, dtype)]
    return Block(compute(_assemble, fill, sizes, *parts), dtype, tile.shape)


def _is_inside(memory: Memory, tile: Tile) -> bool:
    low, high = tile.span()
    return low >= 0 and high < memory.size


def _placed(memory: Memory, piece: Piece, dtype: dtypes.dtype) -> tuple[Any, Any, torch.Tensor]:
    programs = upload(piece.programs) if type(piece.programs) is np.ndarray else piece.programs
    return programs, piece.crop or (), decoded(_read(memory, piece.tile, None), dtype)


def _assemble(fill: torch.Tensor, sizes: Shape, *parts: Any) -> torch.Tensor:
    """`parts` holds three items for each piece: its programs, its crop and its values."""
    result = fill.expand(sizes).clone(memory_format=torch.contiguous_format)
    for programs, crop, values in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        result[(slice(None) if programs is None else programs, *crop)] = values
    return result


def _read(memory: Memory, tile: Tile, mask: np.ndarray | None) -> torch.Tensor:
    """Elements that the mask leaves out get any value."""
    tile = tiles.without_repeats(tile, mask)
    if mask is None and (view := tiles.as_view(tile)) is not None:
        memory.check(view.offset, view.end, "reads")
        leading = len(view.sizes) - len(tile.shape)
        if not any(view.strides[:leading]):  # every program reads the same elements
            view = tiles.View((1, *tile.shape), (1, *tile.steps), view.offset)
        elif leading > 1:
            return compute(_read_grid, memory.flat, *view, leading)
        return compute(torch.as_strided, memory.flat, *view)
    starts, axis = tiles.row_starts(tile, mask)
    if mask is not None:
        starts, mask = np.broadcast_arrays(starts, mask)
        starts = np.where(mask, starts, starts.flat[mask.argmax()])
    length = 1 if axis is None else tile.shape[axis]
    rows = tiles.as_rows(starts, axis, length)
    memory.check(rows.table.offset, rows.table.end, "reads")
    if tiles.are_few_long_runs(rows, length):
        return compute(_read_runs, memory.flat, starts.reshape(-1).tolist(), rows.sizes, axis)
    return compute(_read_rows, memory.flat, rows.table, upload(rows.picked), rows.sizes, axis)


def _read_grid(flat: torch.Tensor, sizes: Shape, strides: Shape, offset: int, leading: int) -> torch.Tensor:
    view = flat.as_strided(sizes, strides, offset)
    if len(sizes) - leading > 1 and strides[-2] == 1:  # copy a transposed tile in the order of its memory
        return view.mT.flatten(0, leading - 1).mT
    return view.flatten(0, leading - 1)


def _read_rows(flat: torch.Tensor, table: Any, index: torch.Tensor, sizes: Shape, axis: int | None) -> torch.Tensor:
    source = flat.as_strided(*table)
    values = (source.view(-1) if table.sizes[1] == 1 else source).index_select(0, index).view(sizes)
    return values if axis is None else values.movedim(-1, axis + 1)


def _read_runs(flat: torch.Tensor, starts: list[int], sizes: Shape, axis: int) -> torch.Tensor:
    return torch.cat([flat[start : start + sizes[-1]] for start in starts]).view(sizes).movedim(-1, axis + 1)
