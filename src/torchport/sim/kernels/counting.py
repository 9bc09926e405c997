"""histc and bincount, whose dtypes on a Mac are not the CPU's."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.sim.kernels.limits import INTEGERS
from torchport.sim.mac_errors import mac_error
from torchport.sim.rules import Call, rule

aten = torch.ops.aten
_KEPT_WEIGHTS = (torch.float32, torch.float16, torch.int32)


@rule("histc histc.out", dtypes=INTEGERS)
def integer_histogram(call: Call) -> Tensor:
    """The wheels have Metal kernels for integers from torch 2.13 on."""
    values = call.self
    if values.dtype not in INTEGERS or values.dtype == torch.bool:
        return call.proceed()
    if call.profile.torch < (2, 13):
        raise mac_error("histc_integer", dtype=values.type().removeprefix("torch.").removesuffix("Tensor"))
    counts = aten.histc.default(values.double(), call.bins, call.min, call.max).long().to(values.dtype)
    return call.out.resize_(counts.shape).copy_(counts) if "out" in call.arguments else counts


@rule("bincount")
def weighted_count(call: Call) -> Tensor:
    """Where the CPU and CUDA count in float64, a Mac casts the weights: to int32, and from torch 2.16 on to float32."""
    if (weights := call.weights) is None or not call.self.numel():
        return call.proceed()
    if call.profile.torch >= (2, 16):
        return call.proceed(weights=weights.float())
    if weights.dtype not in _KEPT_WEIGHTS:
        weights = weights.int()
    counts = call.proceed(weights=weights)
    return (counts if weights.is_floating_point() else counts.long()).to(weights.dtype)
