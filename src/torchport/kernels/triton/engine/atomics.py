"""Atomics. Lanes that share an address take turns in the order of their programs, which is one order a GPU allows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchport.kernels.triton.engine import dtypes
from torchport.kernels.triton.engine.block import Block
from torchport.kernels.triton.engine.casts import as_block, decoded, encoded, wrapped_array
from torchport.kernels.triton.engine.context import compute, converted, download, mutate, now, upload
from torchport.kernels.triton.engine.errors import CompilationError
from torchport.kernels.triton.engine.memory import each_memory
from torchport.kernels.triton.engine.selection import select
from torchport.kernels.triton.engine.stores import store


def _compare_and_swap(old: np.ndarray, expected: np.ndarray, new: np.ndarray) -> np.ndarray:
    bits = f"i{old.itemsize}"
    return np.where(old.view(bits) == expected.view(bits), new, old)


_UPDATES: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "max": np.fmax,
    "min": np.fmin,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "xchg": lambda old, new: new,
    "cas": _compare_and_swap,
}


def atomic(name: str, pointer: Block, mask: Block, operands: list[Block], is_used: bool) -> Block:
    """Returns the old values, or zeros if they are not used. All blocks have one shape."""
    dtype = pointer.dtype.element_ty
    if dtype.primitive_bitwidth < 16:
        raise CompilationError(f"atomic_{name} does not take {dtype}")
    old = as_block(0, dtype).expanded(pointer.shape)
    if name == "add" and not is_used:
        store(pointer, mask, operands[0], adds=True)
    elif type(pointer.memory) is tuple:
        for plain_pointer, its_mask in each_memory(pointer, mask):
            old = select(its_mask, atomic(name, plain_pointer, its_mask, operands, is_used), old)
    elif mask.array().any():
        return _on_host(_UPDATES[name], pointer, mask, operands, is_used)
    return old


def _on_host(update: Any, pointer: Block, mask: Block, operands: list[Block], is_used: bool) -> Block:
    memory, dtype = pointer.memory, pointer.dtype.element_ty
    sizes = (len(now.launch.programs), *pointer.shape)
    truth = np.broadcast_to(mask.array(), sizes)
    addresses, cell_of_lane = np.unique(np.broadcast_to(pointer.array(), sizes)[truth], return_inverse=True)
    memory.check(int(addresses[0]), int(addresses[-1]), "updates")
    memory.before_writing()
    index = upload(addresses)
    cells = _array(Block(decoded(compute(torch.index_select, memory.flat, 0, index), dtype), dtype))
    before = cells.tobytes()
    values = [np.broadcast_to(_array(each), sizes)[truth] for each in operands]
    old = np.zeros(sizes, cells.dtype)
    with np.errstate(all="ignore"):
        if isinstance(update, np.ufunc) and not is_used:
            update.at(cells, cell_of_lane, *values)
        else:
            old[truth] = _take_turns(update, cells, cell_of_lane, values)
    if cells.tobytes() != before:
        now.launch.writes += 1
        mutate(_put, memory.flat, index, encoded(_block(cells, dtype, ()).tensor(), dtype))
    return _block(old, dtype, pointer.shape)


def _take_turns(update: Any, cells: np.ndarray, cell_of_lane: np.ndarray, values: list[np.ndarray]) -> np.ndarray:
    order = np.argsort(cell_of_lane, kind="stable")
    ordered = cell_of_lane[order]
    first = np.searchsorted(ordered, ordered)
    old = np.empty(len(order), cells.dtype)
    if update is np.add and cells.dtype.kind in "iu":  # counters: each lane sees the sum of those before it
        earlier = np.cumsum(values[0][order]) - values[0][order]
        old[order] = cells[ordered] + earlier - earlier[first]
        np.add.at(cells, cell_of_lane, values[0])
        return old
    turns = np.arange(len(order)) - first
    for lanes in np.split(order[np.argsort(turns, kind="stable")], np.cumsum(np.bincount(turns))[:-1]):
        touched = cell_of_lane[lanes]
        old[lanes] = seen = cells[touched]
        cells[touched] = update(seen, *(each[lanes] for each in values))
    return old


def _array(value: Block) -> np.ndarray:
    if value.dtype.is_floating():
        return download(converted(value.tensor(), torch.float32) if value.dtype is dtypes.bfloat16 else value.tensor())
    return value.array().view(np.uint64) if value.dtype is dtypes.uint64 else value.array()


def _block(array: np.ndarray, dtype: dtypes.dtype, shape: tuple[int, ...]) -> Block:
    if dtype.is_floating():
        return Block(upload(array, dtype.carrier), dtype, shape)
    return Block(wrapped_array(array.view(np.int64), dtype), dtype, shape)


def _put(flat: torch.Tensor, index: torch.Tensor, values: torch.Tensor) -> None:
    flat.index_put_((index,), values)
