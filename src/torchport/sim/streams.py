"""The streams that torch.mps has from torch 2.15 on. They share one queue, so a stream is only its number."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from torchport.compat import mps_bindings
from torchport.compat.private_names import _C, _accelerator_getStream, _accelerator_setStream

_DEVICE_TYPE = 13  # c10::DeviceType::MPS
_POOL_SIZE = 32


class StreamBase(torch.Stream):
    def __new__(cls, stream_id: int = -1) -> Any:
        if stream_id == -1:
            return super().__new__(cls, "mps")  # type: ignore[call-arg]
        if not 0 <= stream_id <= _POOL_SIZE:
            raise RuntimeError(f"stream_id={stream_id} not found")
        identity = {"stream_id": stream_id, "device_index": 0, "device_type": _DEVICE_TYPE}
        return super().__new__(cls, **identity)

    def synchronize(self) -> None:
        torch.mps.synchronize()


def install() -> None:
    setattr(_C, mps_bindings.STREAM_BASE, StreamBase)
    setattr(_C, mps_bindings.CURRENT_STREAM, lambda: StreamBase(_accelerator_getStream(0).stream_id))
    setattr(_C, mps_bindings.SET_STREAM, _set_stream)
    # On import, torch.mps.Stream was derived from a class that only raises.
    module = importlib.reload(importlib.import_module("torch.mps.streams"))
    for name in vars(module).keys() & torch.mps.__all__:
        setattr(torch.mps, name, getattr(module, name))


def _set_stream(stream: Any) -> None:
    if not isinstance(stream, StreamBase):
        raise RuntimeError("invalid stream argument to setStream")
    _accelerator_setStream(stream)
