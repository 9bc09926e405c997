"""Measuring the range of a call's values, coarsely enough that a steady program soon has no new one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from torchport.compat.private_names import DisableTorchFunction, _DisableTorchDispatch
from torchport.verification.checking import memory
from torchport.verification.checking.check import is_subclass

MAX_TENSORS = 4  # of one call's arguments, and again of its results
MAX_COPIED = 2**12  # elements; a larger tensor is measured on the device
MAX_ELEMENTS = 2**28
_MEASURED = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int32, torch.int64)


class Range(NamedTuple):
    low: float  # the class of the least value
    high: float
    flaw: str | None  # "NaN" or "infinity"


def ranges_of(tensors: Iterable[Tensor]) -> tuple[Range | None, ...]:
    with _DisableTorchDispatch(), DisableTorchFunction(), torch.no_grad():
        return tuple(map(_range_of, itertools.islice(tensors, MAX_TENSORS)))


def flaw_in(ranges: Iterable[Range | None]) -> str | None:
    flaws = {each.flaw for each in ranges if each is not None}
    return next((flaw for flaw in ("NaN", "infinity") if flaw in flaws), None)


def _range_of(tensor: Tensor) -> Range | None:
    if tensor.is_cpu or tensor.dtype not in _MEASURED or tensor.layout != torch.strided or tensor.is_nested:
        return None
    if is_subclass(tensor) or not 0 < (count := tensor.numel()) <= MAX_ELEMENTS:
        return None
    memory.wait_for(tensor.device)  # an error that the device kept for later is the program's to see
    if not tensor.is_contiguous() and memory.span(tensor.shape, tensor.stride()) == count:
        tensor = tensor.as_strided((count,), (1,))
    try:
        if count <= MAX_COPIED:
            low, high = torch.aminmax(tensor.cpu())
        elif tensor.is_contiguous() or tensor.dim() <= 4:  # Metal reduces no more dimensions than that
            tensor = tensor.view(-1) if tensor.is_contiguous() else tensor
            low, high = tensor.amin(), tensor.amax()
        else:
            return None
        least, most = low.item(), high.item()
    except (RuntimeError, TypeError):  # the device refuses this dtype or size
        return None
    if math.isnan(least) or math.isnan(most):
        return Range(0, 0, "NaN")
    return Range(_class_of(least), _class_of(most), "infinity" if math.isinf(least) or math.isinf(most) else None)


def _class_of(number: float) -> float:
    """Kernels overflow at particular large values, so classes are half an octave wide above 8, and wider below."""
    if not number or math.isinf(number):
        return number
    octaves = math.log2(abs(number))
    return math.copysign(2 ** (octaves // 0.5 * 0.5 if octaves >= 3 else octaves // 3 * 3), number)
