"""Copying one call's tensors to the host, and what it wrote and returned back to the device."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchport.compat.schemas import map_tensors, tensors_in
from torchport.core.events import Substitution

HOST = torch.device("cpu")


class RoundTrip:
    """One call's copies. `to_host` and `to_device` are the caller's rules for one tensor; values may be nested."""

    def __init__(self, to_host: Callable[[Tensor], Tensor]) -> None:
        self._to_host, self._start = to_host, time.perf_counter()
        self._copies: dict[int, Tensor] = {}  # by id, so that a tensor passed twice is still one tensor
        self.arguments: list[Tensor] = []

    def down(self, value: Any) -> Any:
        """`value` with the host copy in the place of each tensor."""
        return map_tensors(self._copy_of, value)

    def _copy_of(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._copies:
            self._copies[id(tensor)] = self._to_host(tensor)
            self.arguments.append(tensor)
        return self._copies[id(tensor)]

    def write_back(self, written: Any) -> None:
        """Give these arguments the values that their host copies have now."""
        for target in tensors_in(written):
            store(target, self._copy_of(target))

    def up(self, result: Any, to_device: Callable[[Tensor], Tensor], same: Any = ()) -> Any:
        """`result` on the device. The host copy of an argument that is in `same` returns as that very argument."""
        originals = {id(self._copy_of(each)): each for each in tensors_in(same)}
        return map_tensors(lambda each: originals[id(each)] if id(each) in originals else to_device(each), result)

    def record(self, substitution: Substitution) -> None:
        """Count the trip, with the time since it began."""
        substitution.hit_line(time.perf_counter() - self._start)


def store(target: Tensor, value: Tensor) -> Tensor:
    """Write a result into an `out=` or in-place argument, resizing it as a kernel would."""
    if target is value:
        return target
    if target.is_sparse:
        target.sparse_resize_and_clear_(value.shape, value.sparse_dim(), value.dense_dim())
    elif target.shape != value.shape:
        target.resize_(value.shape)
        if not value.is_contiguous():  # channels last, or LAPACK's column order
            target.as_strided_(value.shape, torch.empty_like(value, device="meta").stride())
    return target.copy_(value)
