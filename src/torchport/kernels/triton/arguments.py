"""A launch's arguments: what the kernel sees of them, and the key under which an equal launch is recognised."""

from __future__ import annotations

import numbers
from collections.abc import Collection
from typing import Any, NamedTuple

import torch

from torchport.compat.private_names import TensorBase
from torchport.kernels.triton.engine import dtypes
from torchport.kernels.triton.engine.batches import rebuilt
from torchport.kernels.triton.engine.block import Block
from torchport.kernels.triton.engine.casts import as_block
from torchport.kernels.triton.engine.context import HOST, Launch, is_cpu
from torchport.kernels.triton.engine.errors import CompilationError, NotCovered
from torchport.kernels.triton.engine.memory import Memory, reinterpret
from torchport.kernels.triton.functions import Function, translated
from torchport.kernels.triton.language.access import make_tensor_descriptor

_real_device = TensorBase.device.__get__


class _Number(NamedTuple):
    value: Any
    dtype: dtypes.dtype | None


class _Pointer(NamedTuple):
    memory: Memory
    offset: int
    dtype: dtypes.dtype


class _Descriptor(NamedTuple):
    base: _Pointer
    layout: tuple[Any, ...]


class Arguments:
    """Blocks are made only by `bound`, because a replay needs none."""

    def __init__(self, function: Function, given: dict[str, Any], constants: Collection[str]) -> None:
        self.memories: list[Memory] = []
        self.key: list[Any] = []
        self.constants_key: list[Any] = [frozenset(constants)]  # they vary, since an argument that equals 1 is one
        self.is_repeatable = True
        self._devices: dict[torch.device, str] = {}
        self._storages: dict[int, int] = {}  # the first memory of each
        self._values = {
            name: self._constant(translated(value))
            if name in constants
            else self._read(name, value, function.types[name])
            for name, value in given.items()
        }
        if len(self._devices) > 1:
            places = " and ".join(f"`{name}` is on {device}" for device, name in self._devices.items())
            raise CompilationError(f"the tensors must be on one device, but {places}")
        self.device = next(iter(self._devices), HOST)
        self.key += self.constants_key

    def _constant(self, value: Any) -> Any:
        if isinstance(value, tuple):
            self.constants_key.append((type(value), len(value)))
            return rebuilt(value, [self._constant(each) for each in value])
        if isinstance(value, torch.Tensor):
            raise CompilationError("a tensor cannot be a constexpr")
        if isinstance(value, numbers.Real) and type(value) not in (int, bool):
            value = int(value) if isinstance(value, numbers.Integral) else float(value)
        if isinstance(value, int | float):
            self.constants_key.append(repr(value))  # 1, 1.0 and True are equal, and so are 0.0 and -0.0
        elif value is None or isinstance(value, str | dtypes.dtype | Function):
            self.constants_key.append((value,))
        else:  # it may have changed since the last launch
            self.is_repeatable = False
        return value

    def _read(self, name: str, value: Any, annotated: dtypes.dtype | None = None) -> Any:
        if isinstance(value, torch.Tensor):
            if value.layout is not torch.strided or value.is_meta:
                raise CompilationError(f"`{name}` is a sparse or meta tensor, which has no pointer")
            if value.dtype not in dtypes.OF_TORCH:
                raise NotCovered(f"`{name}` is a tensor of {value.dtype}, which is not covered")
            return self._pointer(name, value, dtypes.OF_TORCH[value.dtype])
        if isinstance(value, int | float | numbers.Real):
            self.key.append(repr(value))
            return _Number(value, annotated)
        if isinstance(value, tuple):
            self.key.append((type(value), len(value)))
            return rebuilt(value, [self._read(name, each) for each in value])
        if isinstance(getattr(value, "base", None), torch.Tensor):
            if not hasattr(value, "block_shape"):  # from `triton.reinterpret`
                return self._pointer(name, value.base, translated(value.dtype))
            sizes = (tuple(map(int, each)) for each in (value.shape, value.strides, value.block_shape))
            layout = (*sizes, getattr(value, "padding", "zero"))
            self.key.append(layout)
            return _Descriptor(self._read(name, value.base), layout)
        self.key.append(name)
        return self._constant(translated(value))

    def _pointer(self, name: str, tensor: torch.Tensor, dtype: dtypes.dtype) -> _Pointer:
        storage = tensor.untyped_storage()
        memory = Memory(_whole_storage(name, tensor, storage, dtype.stored), name, storage.data_ptr())
        offset = tensor.storage_offset() * tensor.dtype.itemsize // dtype.itemsize
        first = self._storages.setdefault(memory.storage, len(self.memories))
        self._devices.setdefault(_real_device(tensor), name)
        self.memories.append(memory)
        self.key.append((dtype, offset, memory.size, first, is_cpu(memory.flat)))
        return _Pointer(memory, offset, dtype)

    def bound(self, launch: Launch) -> dict[str, Any]:
        """The kernel's first variables. `launch` must be the running one."""
        if self.device.type != "cpu" and any(is_cpu(memory.flat) for memory in self.memories):
            launch.keeps_doubles_on_host, launch.recorder = True, None
        for position, memory in enumerate(self.memories):
            launch.borrowers[memory.storage] = []
            if launch.recorder is not None:
                first = self._storages[memory.storage]
                launch.recorder.argument(memory.flat, None if first == position else first)
        return {name: _as_variable(value) for name, value in self._values.items()}


def _whole_storage(name: str, tensor: torch.Tensor, storage: Any, dtype: torch.dtype) -> torch.Tensor:
    """A flat tensor that autograd does not connect with `tensor`."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        if storage.device == tensor.device and hasattr(tensor, "__tensor_flatten__"):
            raise CompilationError(f"`{name}` is a {type(tensor).__name__}, which has no memory of its own")
        return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)  # a float64 tensor is on the host
    flat = tensor.data.as_strided((storage.nbytes() // tensor.dtype.itemsize,), (1,), 0)
    return flat if flat.dtype is dtype else reinterpret(flat, dtype)


def _as_variable(value: Any) -> Any:
    if type(value) is _Pointer:
        return Block(value.offset, dtypes.pointer_type(value.dtype), memory=value.memory)
    if type(value) is _Number:
        is_float = not isinstance(value.value, numbers.Integral)
        is_wide = not is_float and 1 << 31 <= value.value < 1 << 32  # an argument is never uint32
        return as_block(value.value, value.dtype or (dtypes.float32 if is_float else dtypes.int64 if is_wide else None))
    if type(value) is _Descriptor:
        return make_tensor_descriptor(_as_variable(value.base), *value.layout)
    return rebuilt(value, map(_as_variable, value)) if isinstance(value, tuple) else value
