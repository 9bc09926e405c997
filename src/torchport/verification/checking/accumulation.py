"""Sums that a healthy GPU keeps in half precision, rounding after every term.

Atomic additions and scans do that, in an order of their own. Such a sum stops growing once a term is under half a
step of it: in bfloat16, 5,000 ones add up to 256. So its error is bounded by the terms, not by the result.
A long scan in float32 drifts in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchport.verification.checking import families, reference
from torchport.verification.checking.calls import HALVES, Call, flatten

# The arguments whose elements are added up.
_TERMS = ("self", "source", "src", "values", "grad_output", "grad_in", "grad", "batch1", "batch2")
_SHORTEST_SPLIT = 256  # terms
_MOST_TAPS = 16  # of an interpolation: how many more terms it adds up than its weights sum to


def _is_resampling(family: str) -> bool:
    return "backward" in family and any(word in family for word in ("upsample", "grid_sampler", "pool", "_pad"))


def error_bound(call: Call, result: Tensor, precise: Tensor) -> Tensor | None:
    """How far rounding after every term can move each element of the first result. None if the op does not do that."""
    if call.op.family == "cumsum" and result.dtype == torch.float32 and result.numel():  # the CPU adds in float64
        count = torch.ones_like(precise).cumsum(call.get("dim"))
        running = precise.abs().nan_to_num(0.0, 0.0).cumsum(call.get("dim"))
        return running / count * _scan_roundings(call, count) * torch.finfo(result.dtype).eps / 2
    if result.dtype not in HALVES or not result.numel():
        return None
    family, reduce, step = call.op.family, call.get("reduce"), torch.finfo(result.dtype).eps / 2
    if family in ("cumprod", "logcumsumexp"):
        count = torch.ones_like(precise).cumsum(call.get("dim"))
        if family == "cumprod":
            return precise.abs() * (count * step).expm1()
        return torch.minimum(count * step * (precise.abs().nan_to_num(0, 0, 0).max() + 1), count.log())
    if family == "nll_loss2d_forward" and call.get("reduction"):  # one atomic addition for each block of pixels
        return precise.abs() * min(step * (len(call.get("target")) + call.get("target").numel() / 128), 1)
    if family in families.SCATTERED_SUMS and reduce in ("prod", "multiply"):
        return precise.abs() * torch.expm1(precise.new_tensor(call.get("index").numel() * step))
    is_overwriting = call.get("accumulate") is False or (family == "scatter" and not reduce)
    if (
        not (family in families.SCATTERED_SUMS or _is_resampling(family))
        or is_overwriting
        or reduce in ("amax", "amin")
    ):
        return None
    total, count = _sum_of(call, Tensor.abs), _sum_of(call, torch.ones_like)
    if _is_resampling(family) and not any(word in family for word in ("nearest", "max_pool", "_pad")):
        total, count = 2 * total.max(), _MOST_TAPS * count.max().clamp(min=1)  # some weights are small, or negative
    elif reduce == "mean":
        count = _terms_of_means(call)
    elif call.get("scale_grad_by_freq"):
        count = count.new_tensor(call.get("indices").numel())
    elif family == "addbmm":
        count = count.new_tensor(len(call.get("batch1")))
    bound = total * ((_scan_roundings(call, count) if family == "cumsum" else count) * step).clamp(max=1)
    # Terms of one sign still add up until they are lost in the sum, so most of them cannot simply be missing.
    reached = torch.minimum(total, total / count.clamp(min=1) / step) / 2
    bound = torch.where(precise.abs() > 0.99 * total, torch.minimum(bound, total - reached), bound)
    if reduce == "mean":  # its count stalls too, and may do so before the sum
        most = torch.minimum(4 * _sum_of(call.replace(reduce="amax"), Tensor.abs), 2 * total * count * step)
        may_be_large = (count * step > 1) & ((precise.abs() <= 0.99 * total) | (result / precise > 1))
        bound = torch.where(may_be_large, torch.maximum(bound, most - precise * result.sign()), bound)
        total = total * count
    bound = bound.masked_fill(total > torch.finfo(result.dtype).max, math.inf)  # a running sum may overflow
    # No order loses an infinite term, but an interpolation may skip one whose weight is zero.
    return bound if _is_resampling(family) else bound.masked_fill(~precise.isfinite(), 0)


def _terms_of_means(call: Call) -> Tensor:
    add, terms = (Tensor.index_add, "source") if call.op.family == "index_reduce" else (Tensor.scatter_add, "src")
    own, added = (torch.ones_like(call.get(name), dtype=torch.float64) for name in ("self", terms))
    return add(own, call.get("dim"), call.get("index"), added)


def _scan_roundings(call: Call, count: Tensor) -> Tensor:
    """CUDA scans the last dimension in blocks, each as a tree. Along another, one thread adds term after term."""
    rank = call.get("self").dim()
    if rank > 1 and call.get("dim") % rank != rank - 1:
        return count
    # A row has blocks of at least 32, with 6 roundings each. A vector has blocks of thousands.
    return torch.minimum(count, 16 + count / 5 if rank > 1 else 64 + count / 128)


def is_nearly_constant_product(call: Call, result: Tensor) -> bool:
    """If so, a split-K kernel's running sums are nearly the same in every element, and so are their roundings."""
    if result.dtype not in HALVES or call.op.family not in families.MATRIX_PRODUCTS:
        return False
    is_long = any(max(each.shape, default=1) >= _SHORTEST_SPLIT for _, each in call.leaves())
    return is_long and len(result.reshape(-1)[:: (result.numel() // 4096) | 1].unique()) <= min(16, result.numel() // 4)


def _sum_of(call: Call, change: Callable[[Tensor], Tensor]) -> Tensor:
    wide = reference.in_float64(call)
    changed = wide.map(lambda name, each: change(each) if name in _TERMS and each.is_floating_point() else each)
    factors = {name: abs(call.get(name)) for name in ("alpha", "beta", "value") if name in call.arguments}
    factors = factors if change is Tensor.abs else dict.fromkeys(factors, 1)
    return flatten(reference.run_on_host(changed.replace(**factors))[1])[0].abs()


def without_explained_error(result: Tensor, precise: Tensor, bound: Tensor) -> Tensor:
    """`result`, moved toward `precise` by up to `bound`."""
    error = result.double() - precise
    moved = precise + error.sign() * (error.abs() - bound.nan_to_num(0.0)).clamp(min=0)
    return torch.where(bound.isinf(), precise, torch.where(error.isfinite(), moved, result.double()))
