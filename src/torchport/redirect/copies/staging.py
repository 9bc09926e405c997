"""The copies that mps gets wrong, each split into one that it gets right and one on the host."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary, has_torch_function_variadic

from torchport.compat.private_attributes import torch_default_device
from torchport.compat.private_names import DisableTorchFunction, TensorBase
from torchport.core.events import Events

# A download that casts to one of these writes nothing on torch 2.14 and sometimes on 2.13, and is refused elsewhere:
# https://github.com/pytorch/pytorch/issues/197715
NOT_IN_METAL = frozenset(
    {torch.float64, torch.complex128, *(value for name, value in vars(torch).items() if name.startswith("float8_"))}
)
_COMMON = frozenset((torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.uint8, torch.bool))
_PYTHON_DTYPES = {float: torch.float64, complex: torch.complex128, int: torch.int64, bool: torch.bool}
NOT_TENSORS = frozenset((str, torch.device, torch.dtype))
_DATA_NAMES = ("data", "obj", "values")
Args = tuple[Any, ...]
is_on_host, is_on_mps, _device_of = TensorBase.is_cpu.__get__, TensorBase.is_mps.__get__, TensorBase.device.__get__


class Staging:
    """Each method returns the tensor to copy from in the place of `source`."""

    def __init__(self, events: Events) -> None:
        row = events.substitution
        self._cast = row(
            "cast between the device and a host dtype that it lacks", "a cast on the CPU", "same", "staged-copy"
        )
        self._moved = row("download into part of a host tensor", "a download, then a copy", "same", "staged-copy")
        # CUDA has read or written ordinary host memory when such a copy returns, and Metal has not:
        # https://github.com/pytorch/pytorch/issues/189690. Pinned memory is ordinary memory here.
        self.blocked = row("non_blocking copy", "a copy that waits", "slower", "blocking-copy")

    def for_conversion(self, source: Tensor, where: Any, dtype: Any) -> Tensor:
        """`where` and `dtype` are those of the result, as the program gave them. `where` may be a tensor to match."""
        is_plain = type(where) is Tensor and not has_torch_function_variadic(source, where)
        if is_plain and where.dtype in _COMMON and source.dtype in _COMMON:
            return source
        with DisableTorchFunction():  # these questions are not the program's
            if isinstance(where, Tensor):
                where, dtype = _device_of(where), where.dtype
            own, dtype = source.dtype, _PYTHON_DTYPES.get(dtype, dtype) if isinstance(dtype, type) else dtype
            if where is None or not isinstance(dtype, torch.dtype) or dtype == own:
                return source
            is_download = dtype in NOT_IN_METAL and is_on_mps(source) and _type_of(where) == "cpu"
            # The backward pass of such an upload is such a download.
            is_upload = own in NOT_IN_METAL and source.requires_grad and is_on_host(source) and _type_of(where) == "mps"
        if not (is_download or is_upload):
            return source
        self._cast.hit()
        return source.cpu() if is_download else source.to(dtype)

    def for_to(self, source: Tensor, where: Any, args: Args, kwargs: dict[str, Any]) -> tuple[Tensor, Args]:
        """Also the positional arguments of `.to`. `non_blocking` is cleared in them or in `kwargs`."""
        if kwargs.get("non_blocking") is True:
            del kwargs["non_blocking"]
            self.blocked.hit()
        elif len(args) > 1 and args[flag_at := 2 if len(args) > 2 and type(args[1]) is not bool else 1] is True:
            args = (*args[:flag_at], False, *args[flag_at + 1 :])
            self.blocked.hit()
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        if where is None:
            where = kwargs.get("tensor")
        if type(where) in NOT_TENSORS and (
            dtype is None or (dtype in _COMMON and not has_torch_function_unary(source) and source.dtype in _COMMON)
        ):
            return source, args
        return self.for_conversion(source, where, dtype), args

    def for_factory(self, args: Args, kwargs: dict[str, Any], data_at: int, is_method: bool) -> Args:
        """The positional arguments of a function such as `as_tensor`. Data given by name is replaced in `kwargs`."""
        name = next((each for each in _DATA_NAMES if each in kwargs), "") if len(args) <= data_at else None
        if not isinstance(data := args[data_at] if name is None else kwargs.get(name), Tensor):
            return args
        where, dtype = kwargs.get("device"), kwargs.get("dtype")
        if is_method and isinstance(args[0], Tensor):
            with DisableTorchFunction():
                where, dtype = where or _device_of(args[0]), dtype or args[0].dtype
        data = self.for_conversion(data, where or torch_default_device(), dtype)
        if name is None:
            return (*args[:data_at], data, *args[data_at + 1 :])
        kwargs[name] = data
        return args

    def for_copy(self, target: Tensor, source: Tensor, into_part: bool = False) -> Tensor:
        with DisableTorchFunction():
            must_move = is_on_mps(source) and is_on_host(target) and is_unaligned(target, into_part)
            may_cast = target.dtype in NOT_IN_METAL or source.dtype in NOT_IN_METAL
        if must_move:
            self._moved.hit()
            return source.cpu()
        return self.for_conversion(source, target, None) if may_cast else source


def is_unaligned(target: Tensor, into_part: bool = False) -> bool:
    """Until torch 2.15, a download must start at a multiple of four: https://github.com/pytorch/pytorch/issues/189967"""
    is_narrow = target.element_size() < 4
    if (into_part and is_narrow) or type(target) not in (Tensor, torch.nn.Parameter):
        return is_narrow
    try:
        return target.data_ptr() % 4 != 0
    except RuntimeError:  # it is sparse, or inside a transform such as vmap
        return is_narrow


def _type_of(device: Any) -> str | None:
    try:
        return torch.device(device).type
    except (RuntimeError, TypeError):
        return None  # torch will name the mistake itself
