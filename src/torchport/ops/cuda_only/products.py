"""Matrix products with `out_dtype`: half-precision operands, and a float32 result that is never rounded to half.

CUDA has no derivative for them. The checks, and their words, are CUDA's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchport.host.round_trip import store


def _widened(product: Callable[..., Tensor], *arguments: Any, out: Tensor | None = None, **factors: Any) -> Tensor:
    *addend, first, second, out_dtype = arguments
    if first.dtype != second.dtype:
        raise RuntimeError("input dtypes must be the same")
    if out_dtype != first.dtype and (out_dtype != torch.float32 or first.dtype not in (torch.float16, torch.bfloat16)):
        raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
    if addend and addend[0].dtype not in (out_dtype, first.dtype):
        raise RuntimeError("self dtype must match either out_dtype or mat1 dtype")
    if out is not None and out.dtype != out_dtype:
        raise RuntimeError("out_dtype must be the same as the dtype of the provided out tensor")
    result = product(*(each.to(out_dtype) for each in (*addend, first, second)), **factors)
    return result if out is None else store(out, result)


mm = functools.partial(_widened, torch.mm)
bmm = functools.partial(_widened, torch.bmm)
addmm = functools.partial(_widened, torch.addmm)
baddbmm = functools.partial(_widened, torch.baddbmm)
