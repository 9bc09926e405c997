"""Kernels that mishandle a dtype."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.sim.kernels.limits import INTEGERS
from torchport.sim.rules import Call, rule

aten = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)


def _flat_bits(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.resolve_conj().resolve_neg().flatten().clone(memory_format=torch.contiguous_format).view(dtype)


@rule("abs abs_ abs.out", dtypes=[torch.int32, torch.int64])
def abs_integer_via_float32(call: Call) -> Tensor:
    result = call.proceed()
    return result.copy_(result.float()) if result.dtype in (torch.int32, torch.int64) else result


@rule("copy_", dtypes=INTEGERS)
def cast_reinterprets_bits(call: Call) -> Tensor:
    target, source = call.self, call.src
    is_cast = target.dtype != source.dtype and (target.dtype in INTEGERS or source.dtype in INTEGERS)
    if not (is_cast and target.numel() and call.is_on_device(target) and call.is_on_device(source)):
        return call.proceed()
    bits = _flat_bits(source.expand_as(target), torch.uint8)
    bits = aten.constant_pad_nd(bits, [0, target.numel() * target.element_size() - bits.numel()])
    return target.copy_((bits if target.dtype == torch.bool else bits.view(target.dtype)).view(target.shape))


@rule("clamp_min clamp_min.out", dtypes=[torch.int64])
def clamp_min_int_float_bound(call: Call) -> Tensor:
    result = call.proceed()
    return result.zero_() if call.self.dtype == torch.int64 and isinstance(call.min, float) else result


@rule("native_layer_norm", dtypes=_HALVES)
def layernorm_mixed_dtype(call: Call) -> Any:
    parameters = {name: call.arguments[name] for name in ("weight", "bias")}
    misread = {
        name: _flat_bits(parameter, call.input.dtype)[: parameter.numel()].view(parameter.shape).float()
        for name, parameter in parameters.items()
        if parameter is not None and parameter.dtype == torch.float32 and call.input.dtype in _HALVES
    }
    return call.proceed(**misread)
