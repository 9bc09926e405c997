"""`.numpy()` and `np.asarray` for libraries that fetch a tensor to the host only if `is_cuda` (skorch to 0.11)."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.core.callers import package_of
from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if runtime.device.type == "cpu" or runtime.device.type == runtime.written_for == "cuda":
        return
    copies = runtime.events.substitution("Tensor.numpy() on the device", "a copy on the host", "same", "host-array")

    def sees_cuda(frame: FrameType | None) -> bool:
        """Such code could have asked `is_cuda`, and fails on CUDA itself."""
        while frame is not None and package_of(frame) in ("torch", "torchport", "numpy"):
            frame = frame.f_back
        return runtime.written_for == "cuda" and (frame is None or not runtime.sees_real_device(frame))

    def make(original: Function) -> Function:
        def numpy(self: torch.Tensor, *, force: bool = False) -> Any:
            if force or self.device.type != runtime.device.type or sees_cuda(sys._getframe(1)):
                return original(self, force=force)
            copies.hit()
            return original(self.cpu())

        return numpy

    wrap(runtime.ledger, torch.Tensor, "numpy", make)
