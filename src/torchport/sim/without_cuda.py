"""Making a CUDA build of torch answer like a Mac's, which has none of the CUDA bindings."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from torchport.compat import mps_bindings
from torchport.compat.private_names import _C, _set_default_tensor_type, place


def install(native: ctypes.CDLL) -> None:
    native.sim_remove_cuda()
    torch.version.cuda = torch.version.hip = None
    for name in mps_bindings.CUDA_FLAGS:
        setattr(_C, name, False)
    for name in dir(_C):
        if name.startswith(mps_bindings.CUDA_PREFIXES) and name not in mps_bindings.CUDA_IN_EVERY_BUILD:
            delattr(_C, name)
    # What torch's Python code chose on import, when it still saw the bindings.
    for name in ("_exchange_device", "_maybe_exchange_device"):
        setattr(*place(name), lambda index: _exchange_device(index))  # dynamo needs two distinct functions
    setattr(*place("_nvtx"), _NoNvtx())
    setattr(*place("_cudnn"), None)
    setattr(*place("_set_default_tensor_type"), _without_cuda_types(_set_default_tensor_type))
    if torch.distributed.is_available():
        setattr(*place("_NCCL_AVAILABLE"), False)
    for name in ("Event", "CUDAGraph"):
        getattr(torch.cuda, name).__new__ = _refusing(f"Tried to instantiate dummy base class {name}")
    for name in ("Stream", "ExternalStream"):
        getattr(torch.cuda, name).__new__ = _refusing("torch.cuda.Stream requires CUDA support")
    setattr(
        *place("_cuda_isCurrentStreamCapturing"),
        _refusing("Tried to instantiate dummy base class _cuda_isCurrentStreamCapturing"),
    )


def _refusing(text: str) -> Callable[..., NoReturn]:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise RuntimeError(text)

    return refuse


def _without_cuda_types(set_default: Callable[[Any], None]) -> Callable[[Any], None]:
    def set_default_tensor_type(kind: Any) -> None:
        if getattr(kind, "is_cuda", False) is True:
            raise TypeError(f"type torch.cuda.{kind.__name__} not available. Torch not compiled with CUDA enabled.")
        set_default(kind)

    return set_default_tensor_type


def _exchange_device(index: int) -> int:
    if index >= 0:
        raise RuntimeError("PyTorch was compiled without CUDA support")
    return -1


class _NoNvtx:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _refusing("NVTX functions not installed. Are you sure you have a CUDA build?")
