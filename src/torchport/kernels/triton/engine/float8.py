"""float8 as bytes in memory and as float16 in between. mps cannot cast it, and torch's casts do not saturate."""

from __future__ import annotations

import functools

import numpy as np
import torch

from torchport.kernels.triton.engine import dtypes
from torchport.kernels.triton.engine.context import HOST, compute, host_array, upload
from torchport.kernels.triton.engine.errors import NotCovered

_FORMATS = {dtypes.float8e4nv: (torch.float8_e4m3fn, 448.0), dtypes.float8e5: (torch.float8_e5m2, 57344.0)}


def _format(dtype: dtypes.dtype) -> tuple[torch.dtype, float]:
    if dtype not in _FORMATS:
        raise NotCovered(f"the type {dtype} is not covered")
    return _FORMATS[dtype]


@functools.cache
def _values(dtype: dtypes.dtype) -> np.ndarray:
    return host_array(torch.arange(256, dtype=torch.uint8, device=HOST).view(_format(dtype)[0]).to(torch.float16))


def decoded(raw: torch.Tensor, dtype: dtypes.dtype) -> torch.Tensor:
    return compute(look_up, upload(_values(dtype)), raw)


def look_up(table: torch.Tensor, raw: torch.Tensor) -> torch.Tensor:
    return table.index_select(0, raw.int().reshape(-1)).view(raw.shape)


def encode(values: torch.Tensor, dtype: dtypes.dtype) -> torch.Tensor:
    """The bytes of float16 values that the type can hold exactly."""
    bits = (values * 2.0 ** (dtype.exponent_bias - 15)).view(torch.int16).int()
    raw = (bits >> 8) & 0x80 | (bits >> (10 - dtype.fp_mantissa_width)) & 0x7F
    return raw.masked_fill(values.isnan(), 0x7F).to(torch.uint8)


def round_to(values: torch.Tensor, dtype: dtypes.dtype, toward_zero: bool) -> torch.Tensor:
    """Round float32 values, and saturate as a GPU does."""
    largest, given = _format(dtype)[1], values
    values = values.clamp(-largest, largest)
    exponent = ((values.view(torch.int32) >> 23) & 0xFF).clamp(min=128 - dtype.exponent_bias)
    unit = ((exponent - dtype.fp_mantissa_width) << 23).view(torch.float32)
    units = values / unit
    rounded = (units.trunc() if toward_zero else units.round()) * unit
    if toward_zero and dtype is dtypes.float8e5:  # there a GPU just drops bits, so infinity stays
        rounded = torch.where(given.isinf(), given, rounded)
    return rounded.to(torch.float16)
