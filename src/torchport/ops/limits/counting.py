"""histc of integers and bincount with weights, as CUDA has them.

The CPU has no histc for integers, nor has mps before torch 2.13. The kernel of 2.13 and 2.14 holds a whole histogram
for each element. See https://github.com/huggingface/transformers/issues/45685
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.compat.kernels import Kernels, dispatch_key
from torchport.compat.patching import Function
from torchport.core.runtime import Runtime

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def install(runtime: Runtime) -> None:
    if runtime.device.type != "mps" and not (runtime.device.type == "cpu" and runtime.translates):
        return
    kernels, key = Kernels(runtime.ledger), dispatch_key(runtime.device)
    uses = runtime.events.substitution("aten::histc (integers)", "other ops on the device", "same", "replaced-op")

    def taking_integers(present: Function) -> Function:
        def histc(keys: Any, values: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            if values.dtype not in _INTEGERS:
                return present(keys, values, *args, **kwargs)
            uses.hit()
            counts = integer_histogram(values, *args)
            return kwargs["out"].resize_(counts.shape).copy_(counts) if kwargs else counts

        return histc

    for name in ("aten::histc", "aten::histc.out"):
        kernels.put_in_front(name, key, taking_integers)
    if runtime.device.type == "cpu":  # so that torch.compile traces the parts: its fake kernel refuses, as the CPU does
        kernels.put_in_front("aten::histc", "AutogradCPU", taking_integers)
    if runtime.device.type == "mps" and runtime.written_for == "cuda":
        kernels.put_in_front("aten::bincount", key, _with_double_weights)


def integer_histogram(values: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """CUDA's rule: bounds are cut to integers, a value's bin is found in int64, and counts have the values' dtype."""
    if bins <= 0:
        raise RuntimeError("bins must be > 0")
    wide, low, high = values.reshape(-1).long(), int(low), int(high)
    if low == high and wide.numel():
        low, high = int(wide.min()), int(wide.max())
    if low == high:
        low, high = low - 1, high + 1
    if low > high:
        raise RuntimeError("max must be larger than min")
    # Values outside the bounds add 0 to an outer bin. Leaving them out would wait for the device.
    is_inside = (wide >= low) & (wide <= high)
    chosen = ((wide - low) * bins).div(high - low, rounding_mode="trunc").clamp(0, bins - 1)
    counting = torch.int32 if wide.numel() < 2**31 else torch.int64  # mps adds atomically only in 32 bits
    return wide.new_zeros(bins, dtype=counting).scatter_add_(0, chosen, is_inside.to(counting)).to(values.dtype)


def _with_double_weights(present: Function) -> Function:
    """CUDA counts in float64 unless the weights are float32; mps would cut int64 and bfloat16 ones to int32.

    The device refuses the cast, which hands the call to ops/dtypes/float64.
    """

    def bincount(keys: Any, values: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
        if weights is not None and weights.dtype != torch.float32:
            weights = torch.ops.aten.to.dtype(weights, torch.float64)
        return present(keys, values, weights, minlength)

    return bincount
