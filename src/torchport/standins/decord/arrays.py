"""decord's arrays, devices and errors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

__all__ = ["DECORDError", "cpu", "gpu"]

CPU, GPU = 1, 2  # DLPack's device types


class DECORDError(Exception):
    """A video that cannot be decoded."""


class DECORDContext(NamedTuple):
    device_type: int
    device_id: int

    def __repr__(self) -> str:
        return f"{'cpu' if self.device_type == CPU else 'gpu'}({self.device_id})"


def cpu(dev_id: int = 0) -> DECORDContext:
    return DECORDContext(CPU, dev_id)


def gpu(dev_id: int = 0) -> DECORDContext:
    return DECORDContext(GPU, dev_id)


class NDArray:
    def __init__(self, values: np.ndarray, ctx: DECORDContext) -> None:
        self.values, self.ctx, self.context = values, ctx, ctx
        self.shape, self.dtype = values.shape, values.dtype.name

    def __len__(self) -> int:
        return self.shape[0]

    def asnumpy(self) -> np.ndarray:
        return self.values.copy()

    def to_torch(self) -> Any:
        import torch

        tensor = torch.from_numpy(self.values)
        return tensor if self.ctx.device_type == CPU else tensor.cuda(self.ctx.device_id)

    def to_dlpack(self) -> Any:
        from torch.utils.dlpack import to_dlpack

        return to_dlpack(self.to_torch())
