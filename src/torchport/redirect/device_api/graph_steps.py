"""The recorded steps of a CUDA graph, and their replay.

CUDA reuses the memory of a tensor that the program drops during capture. So a step refers to the memory that earlier
steps made only weakly. If the program still holds that memory, a replay writes into it. If not, the replay makes it
anew, and frees it after its last use.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from torchport.compat.private_names import _set_conj, _set_neg
from torchport.compat.schemas import map_tensors, tensors_in
from torchport.gpus.locations import Location, storage_of
from torchport.redirect.context import Redirect


class _Block:
    """Memory that a step made."""

    def __init__(self, storage: UntypedStorage, location: Location) -> None:
        self.held, self.nbytes, self.location = weakref.ref(storage), storage.nbytes(), location
        self.last_step = 0


class _Shape(NamedTuple):
    dtype: torch.dtype
    device: torch.device
    offset: Any
    size: torch.Size
    strides: tuple[int, ...]
    is_conj: bool
    is_neg: bool

    @classmethod
    def of(cls, each: Tensor) -> _Shape:
        return cls(
            each.dtype, each.device, each.storage_offset(), each.shape, each.stride(), each.is_conj(), each.is_neg()
        )

    def on(self, storage: UntypedStorage) -> Tensor:
        tensor = torch.ops.aten.empty.memory_format([0], dtype=self.dtype, device=self.device)
        tensor.set_(storage, self.offset, self.size, self.strides)
        _set_conj(tensor, self.is_conj)
        _set_neg(tensor, self.is_neg)
        return tensor


class _Part:
    """A tensor in a block."""

    def __init__(self, block: _Block, tensor: Tensor) -> None:
        self.block, self.shape = block, _Shape.of(tensor)


class _Step(NamedTuple):
    function: Callable[..., Any]
    arguments: Any  # (args, kwargs), with parts in the place of some tensors
    results: list[_Part | Tensor | None]  # None where the result is in an argument's memory
    grad_enabled: bool  # the CPU's LSTM returns its workspace only then


def plain_storage(tensor: Tensor) -> UntypedStorage | None:
    """The storage, if it and a shape are all that there is to the tensor."""
    is_plain = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__ and tensor.layout == torch.strided
    return storage_of(tensor) if is_plain and not (tensor.is_nested or tensor.is_quantized) else None


class Steps:
    def __init__(self, redirect: Redirect) -> None:
        self._redirect = redirect
        self._steps: list[_Step] = []
        self._blocks: weakref.WeakKeyDictionary[UntypedStorage, _Block] = weakref.WeakKeyDictionary()

    def have_made(self, tensor: Tensor) -> bool:
        return (storage := plain_storage(tensor)) is not None and storage in self._blocks

    def add(self, function: Callable[..., Any], arguments: Any, fresh: Iterable[Tensor | None], grad: bool) -> None:
        """The tensors must be aliases that nobody else reshapes."""
        results = []
        for tensor in fresh:
            if tensor is not None and (storage := plain_storage(tensor)) is not None:
                self._blocks.setdefault(storage, _Block(storage, self._redirect.locations.location_of(tensor)))
            results.append(None if tensor is None else self._refer_to(tensor))
        self._steps.append(_Step(function, map_tensors(self._refer_to, arguments), results, grad))

    def _refer_to(self, tensor: Tensor) -> _Part | Tensor:
        if (storage := plain_storage(tensor)) is None or (block := self._blocks.get(storage)) is None:
            return tensor
        block.last_step, block.nbytes = len(self._steps), max(block.nbytes, storage.nbytes())
        return _Part(block, tensor)

    def replay(self) -> None:
        live: dict[_Block, Tensor] = {}  # a tensor in each block that is in use
        ending: dict[int, list[_Block]] = {}

        def tensor_for(part: _Part) -> Tensor:
            known = live[part.block]
            return known if _Shape.of(known) == part.shape else part.shape.on(known.untyped_storage())

        with torch.inference_mode(), torch.autocast(self._redirect.real, enabled=False):
            for number, step in enumerate(self._steps):
                values = self._run(step, *map_tensors(tensor_for, step.arguments, _Part))
                for result, value in zip(step.results, values, strict=True):
                    if isinstance(result, Tensor):
                        result.copy_(value)
                    elif result is not None and result.block in live:  # two results in one block
                        tensor_for(result).copy_(value)
                    elif result is not None:
                        live[result.block] = self._placed(result, value)
                        ending.setdefault(result.block.last_step, []).append(result.block)
                for block in ending.pop(number, ()):
                    del live[block]

    def _run(self, step: _Step, args: Any, kwargs: Any) -> list[Tensor]:
        with torch.set_grad_enabled(step.grad_enabled):
            try:
                result = step.function(*args, **kwargs)
            except Exception as error:  # such as an op that makes a float64 tensor
                result = self._redirect.runtime.recover(error, step.function, args, dict(kwargs))
                if result is NotImplemented:
                    raise
        return list(tensors_in(result))

    def _placed(self, part: _Part, value: Tensor) -> Tensor:
        """`value` with the part's shape, in the part's block."""
        block, mark = part.block, self._redirect.locations.mark
        if (storage := block.held()) is None:
            if _Shape.of(value) == part.shape and value.untyped_storage().nbytes() >= block.nbytes:
                return mark(value, block.location)
            storage = mark(UntypedStorage(block.nbytes, device=part.shape.device), block.location)
        return part.shape.on(storage).copy_(value)
