"""Finds the tensor behind a `data_ptr()` that a program passes to a kernel.

On mps that number is a Metal buffer's handle plus an offset, so it says nothing of where the buffer ends, and two
tensors can have the same one. So the number itself carries its tensor.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from torchport.compat.patching import Function, wrap
from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime
from torchport.gpus.locations import storage_of
from torchport.kernels.cuda_cpp.calling.staging import tensor_on

MAX_TABLE_LENGTH = 4096  # longer tensors are not searched for addresses
# For a number that has lost its tensor, as in `numpy.uint64(x.data_ptr())`: each storage's numbers and their offsets.
_lent: weakref.WeakKeyDictionary[UntypedStorage, dict[int, int]] = weakref.WeakKeyDictionary()
_following: list[Runtime] = []


class Pointer(NamedTuple):
    tensor: Tensor
    offset: int  # in bytes, from its first element


class _Address(int):
    """It keeps its memory alive: CUDA's allocator lets `x.contiguous().data_ptr()` outlast the tensor."""

    pointer: Pointer

    def __add__(self, other: Any) -> Any:
        if not _is_offset(other):
            return int(self) + other
        return _address(int(self) + int(other), Pointer(self.pointer.tensor, self.pointer.offset + int(other)))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -int(other) if _is_offset(other) else int(self) - other

    def __reduce__(self) -> Any:
        return int, (int(self),)


def _is_offset(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, _Address | Tensor) and not getattr(value, "ndim", 0)


def _address(number: int, pointer: Pointer) -> _Address:
    address = _Address(number)
    address.pointer = pointer
    return address


def follow_data_pointers(runtime: Runtime, _imported: ModuleType) -> None:
    if _following:  # each import makes the stand-in anew
        return
    runtime.ledger.insert(_following, 0, runtime)

    def make(original: Function) -> Function:
        def data_ptr(tensor: Tensor) -> int:
            number = original(tensor)
            if torch.compiler.is_compiling():
                return number
            caller = sys._getframe(1)
            while caller.f_code.co_name == "data_ptr" and caller.f_back:  # a subclass's, such as float64's
                caller = caller.f_back
            if not number or runtime.sees_real_device(caller) or (storage := storage_of(tensor)) is None:
                return number
            offset = int(tensor.storage_offset()) * tensor.itemsize
            _lent.setdefault(storage, {})[number] = offset
            return _address(number, Pointer(tensor_on(storage), offset))

        return data_ptr

    wrap(runtime.ledger, Tensor, "data_ptr", make)


def pointer_at(number: int) -> Pointer | None:
    found = [Pointer(tensor_on(storage), lent[number]) for storage, lent in list(_lent.items()) if number in lent]
    return found[0] if len(found) == 1 else None


def refuse_tables(kernel: str, arguments: Iterable[Tensor]) -> None:
    """A kernel would follow addresses that are stored in a tensor to the device's memory, not to the host's copy."""
    numbers = {number for storage, lent in list(_lent.items()) if storage.device.type != "cpu" for number in lent}
    for tensor in arguments if numbers else ():
        size = tensor.untyped_storage().nbytes()
        if size % 8 == 0 and 0 < size <= 8 * MAX_TABLE_LENGTH:
            words = torch.empty(0, dtype=torch.int64, device=tensor.device).set_(tensor.untyped_storage())
            if not numbers.isdisjoint(words.tolist()):
                raise not_portable(
                    f"the CUDA kernel {kernel} is given a tensor that holds other tensors' addresses",
                    "Pass each tensor as an argument, or run with --device cpu.",
                )
