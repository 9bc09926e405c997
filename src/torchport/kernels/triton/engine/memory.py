"""What a pointer points into: the whole storage of an argument, since a pointer may leave the argument's view."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from torchport.kernels.triton.engine import dtypes
from torchport.kernels.triton.engine.arithmetic import AND, binary
from torchport.kernels.triton.engine.block import Block, signed
from torchport.kernels.triton.engine.context import compute, download, now
from torchport.kernels.triton.engine.errors import KernelFault, NotCovered

_LARGEST_TABLE = 1024  # elements; such a table is part of the key of a replay
_TAG_SHIFT = 48  # a pointer into one of several memories has that memory's position above this bit


class Memory:
    def __init__(self, flat: torch.Tensor, name: str, storage: int) -> None:
        self.flat, self.name, self.storage, self.size = flat, name, storage, flat.shape[0]
        self._views: dict[torch.dtype, Memory] = {}

    @property
    def is_table(self) -> bool:
        return self.size <= _LARGEST_TABLE and not self.flat.dtype.is_floating_point

    def viewed_as(self, dtype: dtypes.dtype) -> Memory:
        if dtype.stored is self.flat.dtype:
            return self
        if dtype.stored not in self._views:
            if dtype is dtypes.float64 and self.flat.device.type == "mps":
                raise NotCovered(f"the memory of `{self.name}` cannot be read as float64 on mps")
            if now.launch.keeps_doubles_on_host:
                flat = reinterpret(self.flat, dtype.stored)
            else:
                flat = compute(reinterpret, self.flat, dtype.stored)
            self._views[dtype.stored] = Memory(flat, self.name, self.storage)
        return self._views[dtype.stored]

    def check(self, low: int, high: int, verb: str) -> None:
        if low < 0 or high >= self.size:
            element = low if low < 0 else high
            raise KernelFault(
                f"a program {verb} element {element} of the storage of `{self.name}`, which has {self.size} elements"
            )

    def host_copy(self) -> np.ndarray:
        launch = now.launch
        copies = launch.host_copies.setdefault(self.storage, {})
        if self.flat.dtype not in copies:
            copies[self.flat.dtype] = download(self.flat)
            if self.is_table and self.storage not in launch.written:
                launch.history.tables |= {self.name}
        return copies[self.flat.dtype]

    def before_writing(self) -> None:
        """A loaded block is often a view of this memory. Those that are still in use get their own copy."""
        launch = now.launch
        launch.host_copies.pop(self.storage, None)
        launch.written.add(self.storage)
        borrowers, launch.borrowers[self.storage] = launch.borrowers[self.storage], []
        copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        for reference in borrowers:
            block = reference()
            if block is not None and block.is_on_device:
                if id(block.base) not in copies:
                    copies[id(block.base)] = (block.base, compute(torch.clone, block.base))
                block.base = copies[id(block.base)][1]


def reinterpret(flat: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return flat[: len(flat) - len(flat) % max(dtype.itemsize // flat.dtype.itemsize, 1)].view(dtype)


def in_one_space(pointers: Sequence[Block]) -> list[Block]:
    """The same pointers with one `memory`, so that one block can hold elements of each."""
    if all(each.memory is pointers[0].memory for each in pointers):
        return list(pointers)
    spaces = [each.memory if type(each.memory) is tuple else (each.memory,) for each in pointers]
    union = tuple(dict.fromkeys(memory for space in spaces for memory in space))
    moved = []
    for pointer, space in zip(pointers, spaces, strict=True):
        base = _base_array(pointer)
        old = _tags(base).clip(0, len(space) - 1)
        new = np.array([union.index(memory) for memory in space])[old]
        moved.append(Block(base + ((new - old) << _TAG_SHIFT), pointer.dtype, pointer.shape, pointer.steps, union))
    return moved


def each_memory(pointer: Block, mask: Block) -> Iterator[tuple[Block, Block]]:
    """Split a pointer into several memories into plain ones, each with a mask of its own elements."""
    base = _base_array(pointer)
    tags = _tags(base).clip(0, len(pointer.memory) - 1)
    for tag, memory in enumerate(pointer.memory):
        mine = binary(AND, mask, Block(tags == tag, dtypes.int1, pointer.shape))
        yield Block(base - (tag << _TAG_SHIFT), pointer.dtype, pointer.shape, pointer.steps, memory), mine


def _base_array(pointer: Block) -> np.ndarray:
    base = pointer.base
    return base if type(base) is np.ndarray else np.full((1,) * (len(pointer.shape) + 1), signed(base))


def _tags(base: np.ndarray) -> np.ndarray:
    return (base + (1 << (_TAG_SHIFT - 1))) >> _TAG_SHIFT
