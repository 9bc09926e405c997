"""A batch is some programs at the same line, with their variables. It splits where they disagree, and merges again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torchport.kernels.triton.engine.block import NUMBERS, Block
from torchport.kernels.triton.engine.boxes import Box
from torchport.kernels.triton.engine.casts import as_block
from torchport.kernels.triton.engine.context import compute, upload
from torchport.kernels.triton.engine.errors import IN_KERNEL
from torchport.kernels.triton.engine.memory import in_one_space


class Mismatch(Exception):
    """Values that one block cannot hold, because their types or shapes differ."""


class Share(NamedTuple):
    """A variable as it was before a split. A part takes its rows only if it reads them."""

    value: Any
    programs: np.ndarray


class Batch:
    __slots__ = ("place", "programs", "shares", "variables")

    def __init__(self, programs: np.ndarray, variables: dict[str, Any], place: int = 0) -> None:
        self.programs, self.variables, self.place = programs, variables, place
        self.shares: dict[str, Share] = {}

    def part(self, rows: np.ndarray | slice, live: Iterable[str]) -> Batch:
        part = self._empty(self.programs[rows])
        for name in live:
            if name not in self.shares and name in self.variables and _varies(self.variables[name]):
                self.shares[name] = Share(self.variables[name], self.programs)
            if name in self.shares:
                part.shares[name] = self.shares[name]
            elif name in self.variables:
                part.variables[name] = self.variables[name]
        return part

    def fetch(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.shares and name not in self.variables:
                value, programs = self.shares[name]
                is_whole = len(programs) == len(self.programs)
                self.variables[name] = value if is_whole else take(value, np.searchsorted(programs, self.programs))

    def _empty(self, programs: np.ndarray) -> Batch:
        return Batch(programs, {"__builtins__": self.variables["__builtins__"], IN_KERNEL: True}, self.place)

    @staticmethod
    def merged(batches: Sequence[Batch], live: Iterable[str]) -> Batch:
        """Raises `Mismatch`. A variable that some programs lack is dropped, as in Triton."""
        programs, order = together([each.programs for each in batches])
        merged, counts = batches[0]._empty(programs), [len(each.programs) for each in batches]
        for name in live:
            share = batches[0].shares.get(name)
            if share is not None and all(each.shares.get(name) is share for each in batches):
                merged.shares[name] = share
            elif all(name in each.variables or name in each.shares for each in batches):
                for each in batches:
                    each.fetch((name,))
                merged.variables[name] = unite([each.variables[name] for each in batches], counts, order)
        return merged


def together(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
    """The programs of all parts in order, and where each is among the parts (None if they are in order already)."""
    programs = np.concatenate(parts)
    if (programs[1:] > programs[:-1]).all():
        return programs, None
    order = programs.argsort()
    return programs[order], order


def rebuilt(like: Any, items: Iterable[Any]) -> Any:
    """A tuple of the same class, which may be a named one."""
    return like._make(items) if hasattr(like, "_make") else tuple(items)


def _varies(value: Any) -> bool:
    if type(value) is not Block:
        return isinstance(value, tuple) and any(map(_varies, value))
    base = value.base
    return type(base) not in NUMBERS and (base.low if type(base) is Box else base).shape[0] > 1


def take(value: Any, rows: np.ndarray) -> Any:
    """The value for only some of the programs."""
    if not _varies(value):
        return value
    if isinstance(value, tuple):
        return rebuilt(value, [take(each, rows) for each in value])
    base = value.base
    if type(base) is Box:
        base = Box(base.low[rows], base.high[rows])
    elif type(base) is np.ndarray:
        base = base[rows]
        if value.memory is None and not value.shape and value.dtype.name != "uint64" and (base == base[0]).all():
            base = base.item(0)
    elif rows[-1] - rows[0] + 1 == len(rows):
        base = compute(torch.narrow, base, 0, int(rows[0]), len(rows))
    else:
        base = compute(torch.index_select, base, 0, upload(rows))
    return Block(base, value.dtype, value.shape, value.steps, value.memory)


def unite(values: Sequence[Any], counts: list[int], order: np.ndarray | None) -> Any:
    """The reverse of `take`."""
    first = values[0]
    if all(each is first for each in values):
        return first
    if all(isinstance(each, tuple) for each in values) and len(set(map(len, values))) == 1:
        return rebuilt(first, [unite(items, counts, order) for items in zip(*values, strict=True)])
    if not any(isinstance(each, Block | tuple) for each in values) and all(each == first for each in values):
        return first
    if not all(type(each) is Block for each in values):
        raise Mismatch
    if any(each.dtype is not first.dtype or each.shape != first.shape for each in values):
        raise Mismatch
    return _unite_blocks(in_one_space(values), counts, order)


def unite_results(values: Sequence[Any], counts: list[int], order: np.ndarray | None) -> Any:
    """For the results of branches, where a number or a scalar may stand beside a block."""
    if all(isinstance(each, tuple) for each in values) and len(set(map(len, values))) == 1:
        return rebuilt(values[0], [unite_results(items, counts, order) for items in zip(*values, strict=True)])
    if all(type(each) is Block or type(each) in NUMBERS for each in values):
        like = next((each for each in values if type(each) is Block), None)
        if like is None:
            values = [as_block(each) for each in values]
        else:
            values = [each if type(each) is Block else as_block(each, like.dtype) for each in values]
            shape = max((each.shape for each in values), key=len)
            values = [each if each.shape else each.expanded(shape) for each in values]
    return unite(values, counts, order)


def _unite_blocks(blocks: list[Block], counts: list[int], order: np.ndarray | None) -> Block:
    first = blocks[0]
    if all(each.is_uniform and repr(each.base) == repr(first.base) for each in blocks):
        return first
    if first.dtype.is_floating() or any(each.is_on_device for each in blocks):
        base = compute(_concatenate, counts, *[each.tensor() for each in blocks])
        if order is not None:
            base = compute(torch.index_select, base, 0, upload(order))
        return Block(base, first.dtype, first.shape)
    steps = first.steps if all(each.steps == first.steps for each in blocks) else None
    parts = [(Block(each.base, each.dtype, each.shape) if steps else each).array() for each in blocks]
    sizes = np.broadcast_shapes(*[part.shape[1:] for part in parts])
    array = np.concatenate([np.broadcast_to(part, (count, *sizes)) for part, count in zip(parts, counts, strict=True)])
    return Block(array if order is None else array[order], first.dtype, first.shape, steps, first.memory)


def _concatenate(counts: list[int], *parts: torch.Tensor) -> torch.Tensor:
    sizes = [max(each) for each in zip(*[part.shape[1:] for part in parts], strict=True)]
    return torch.cat([part.expand(count, *sizes) for part, count in zip(parts, counts, strict=True)])
