"""numba.cuda's device arrays and streams."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import torch

from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime
from torchport.kernels.cuda_cpp.by_name import is_for_kernels


class DeviceArray:
    """A tensor that is lent to numba, or memory of numba's own, which is kept on the host."""

    def __init__(self, memory: torch.Tensor | np.ndarray) -> None:
        self.memory = memory
        self.shape, self.ndim = tuple(memory.shape), memory.ndim
        self.size = math.prod(self.shape)
        if isinstance(memory, torch.Tensor):
            self.dtype: np.dtype = torch.empty(0, dtype=memory.dtype, device="cpu").numpy().dtype
            self.strides = tuple(stride * self.dtype.itemsize for stride in memory.stride())
        else:
            self.dtype, self.strides = memory.dtype, memory.strides
        self.nbytes = self.size * self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> NoReturn:
        # torch clears any error from here, and then reads the array as a sequence.
        if Runtime.active is not None:
            what = "a numba device array lent to another library"
            Runtime.active.events.substitution(what, "a copy, which later kernels miss", "differs", "stand-in").hit()
        raise AttributeError("__cuda_array_interface__")

    def is_c_contiguous(self) -> bool:
        memory = self.memory
        return memory.is_contiguous() if isinstance(memory, torch.Tensor) else memory.flags.c_contiguous

    def __len__(self) -> int:
        return len(self.memory)

    def __getitem__(self, index: Any) -> Any:
        part = self.memory[index]
        if isinstance(part, torch.Tensor) and part.ndim == 0:
            return self.dtype.type(part.item())
        return DeviceArray(part) if part.ndim else part

    def __setitem__(self, index: Any, value: Any) -> None:
        values = np.array(value.copy_to_host() if isinstance(value, DeviceArray) else value, self.dtype)
        if isinstance(self.memory, torch.Tensor):
            self.memory[index] = torch.from_numpy(values).to(self.memory.device)
        else:
            self.memory[index] = values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.copy_to_host(), dtype)

    def copy_to_host(self, ary: np.ndarray | None = None, stream: Any = 0) -> np.ndarray:
        values = self.memory.cpu().numpy() if isinstance(self.memory, torch.Tensor) else self.memory
        if ary is None:
            return values.copy(order="K")
        np.copyto(ary, values.reshape(ary.shape), casting="no")
        return ary

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        self[...] = np.reshape(np.asarray(as_cuda_array(ary) if isinstance(ary, torch.Tensor) else ary), self.shape)

    def reshape(self, *shape: Any) -> DeviceArray:
        if not self.is_c_contiguous():
            raise NotImplementedError("operation requires copying")
        return DeviceArray(self.memory.reshape(*shape))

    def ravel(self) -> DeviceArray:
        return self.reshape(-1)


class Stream:
    """A launch ends before it returns, so there is nothing to wait for."""

    def synchronize(self) -> None:
        pass

    @contextlib.contextmanager
    def auto_synchronize(self) -> Iterator[Stream]:
        yield self


def is_cuda_array(obj: Any) -> bool:
    return isinstance(obj, DeviceArray) or (isinstance(obj, torch.Tensor) and is_for_kernels(obj))


def as_cuda_array(obj: Any, sync: bool = True) -> DeviceArray:
    if isinstance(obj, DeviceArray):
        return obj
    if not is_cuda_array(obj):
        raise TypeError("*obj* doesn't implement the cuda array interface.")
    if obj.requires_grad:
        raise RuntimeError("Can't get __cuda_array_interface__ on Variable that requires grad. Use var.detach().")
    if obj.dtype.is_floating_point and obj.dtype.itemsize < 4:
        raise not_portable(f"numba cannot compile for {obj.dtype} on a CPU", "Pass tensor.float() instead.")
    return DeviceArray(obj.detach())  # it keeps this memory if the tensor is given other data


def to_device(obj: Any, stream: Any = 0, copy: bool = True, to: DeviceArray | None = None) -> DeviceArray:
    if to is None:
        return as_cuda_array(obj) if is_cuda_array(obj) else DeviceArray(np.array(np.asarray(obj)))
    if copy:
        to.copy_to_device(obj)
    return to


def device_array(shape: Any, dtype: Any = np.float64, strides: Any = None, order: Any = "C", stream: Any = 0) -> Any:
    if strides is not None:
        raise not_portable("numba.cuda.device_array was given strides", "Give an order instead.")
    return DeviceArray(np.zeros(shape, dtype, order))


def device_array_like(ary: Any, stream: Any = 0) -> DeviceArray:
    like = as_cuda_array(ary) if is_cuda_array(ary) else ary
    return device_array(like.shape, like.dtype)


NAMES = {
    **{each.__name__: each for each in (is_cuda_array, as_cuda_array, to_device, device_array, device_array_like)},
    **dict.fromkeys(("stream", "default_stream", "legacy_default_stream", "per_thread_default_stream"), Stream),
    "external_stream": lambda ptr: Stream(),
    "synchronize": Stream().synchronize,
    "select_device": lambda device_id: torch.cuda.set_device(device_id),
}
