"""`tensor.view(torch.float64)`: the bytes of an ordinary device tensor, seen as doubles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.kernels import Kernels, dispatch_key
from torchport.core.runtime import Runtime
from torchport.ops.dtypes.float64.doubles import SINGLE_OF


def install(runtime: Runtime, make_backed: Callable[[torch.Tensor], torch.Tensor]) -> None:
    def in_front(present: Callable[..., Any]) -> Callable[..., Any]:
        def view(keys: Any, tensor: torch.Tensor, dtype: torch.dtype) -> Any:
            return make_backed(_mirrored(tensor, dtype)) if dtype in SINGLE_OF else present(keys, tensor, dtype)

        return view

    Kernels(runtime.ledger).put_in_front("aten::view.dtype", dispatch_key(runtime.device), in_front)


def _mirrored(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    from torchport.ops.dtypes import mirrors

    shape, strides, offset = tensor.shape, tensor.stride(), tensor.storage_offset()
    length = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if tensor.numel() else 0
    if offset % (ratio := max(dtype.itemsize // tensor.itemsize, 1)):  # the view below checks the rest
        raise RuntimeError(f"self.storage_offset() must be divisible by {ratio} to view {tensor.dtype} as {dtype}")
    span = tensor.as_strided((length,), (1,))
    host = span.cpu()
    mirrors.link(host, span)
    return host.as_strided(shape, strides).view(dtype)
