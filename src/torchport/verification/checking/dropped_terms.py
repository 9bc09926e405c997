"""A long sum in half precision that leaves out a term, or counts one twice.

One term in thousands changes each element by little more than rounding does. But the errors then follow that term
across all the elements, which rounding errors do not.
"""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.verification.checking.calls import Call
from torchport.verification.checking.verdicts import Verdict, unravel, wrong_at

MAX_ELEMENTS = 2**24  # of a factor
SIGNIFICANT = 6.5  # standard deviations
NORMAL_MEDIAN = 0.6745  # the median size of a standard normal number
_FACTORS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "addmm": ("mat1", "mat2"),
    "baddbmm": ("batch1", "batch2"),
    "mv": ("self", "vec"),
    "addmv": ("mat", "vec"),
}


def _as_product(call: Call, error: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """Two factors whose product holds the call's sums, and the error in that product's shape."""
    family = call.op.family
    if family in _FACTORS:
        left, right = (call.get(name).double() for name in _FACTORS[family])
        left = left * (1 if call.get("alpha") is None else call.get("alpha"))
        return (left, right, error) if right.dim() > 1 else (left, right[:, None], error[:, None])
    if family == "linear" and call.get("weight").dim() == 2:
        left, right = call.get("input").double(), call.get("weight").double().mT
        return left.reshape(-1, len(right)), right, error.reshape(-1, right.shape[1])
    if family in ("sum", "mean") and (dims := call.get("dim")):
        left = call.get("self").double().movedim(list(dims), list(range(-len(dims), 0))).reshape(error.numel(), -1)
        right = left.new_full((left.shape[1], 1), 1 if family == "sum" else 1 / left.shape[1])
        return left, right, error.reshape(-1, 1)
    if family == "convolution" and error.dim() == 4 and call.get("groups") == 1 and not call.get("transposed"):
        weight, images = call.get("weight").double(), call.get("input")[-1:].double()
        if weight[0].numel() * error[0, 0].numel() <= MAX_ELEMENTS:
            geometry = [(list(call.get(name)) * 2)[-2:] for name in ("dilation", "padding", "stride")]
            patches = torch.nn.functional.unfold(images, weight.shape[2:], *geometry)  # type: ignore[arg-type]
            return weight.flatten(1), patches[0], error[-1].flatten(1)
    return None


def dropped_term(call: Call, label: str, got: Tensor, want: Tensor, precise: Tensor, place: int) -> Verdict | None:
    if place or got.is_complex() or got.numel() < 64 or any(each.numel() > MAX_ELEMENTS for _, each in call.leaves()):
        return None
    if call.op.family not in (*_FACTORS, "linear", "sum", "mean", "convolution"):
        return None
    # From the CPU's result, because the last rounding rightly swallows a small term there too.
    error = (got.double() - want.double()).nan_to_num(0.0, 0.0, 0.0)
    if not error.norm() > (want.double() - precise).nan_to_num(0.0, 0.0, 0.0).norm():
        return None
    if (product := _as_product(call, error)) is None:
        return None

    def for_each_term(left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
        return ((left.mT @ weights) * right).sum(-1).reshape(-1, left.shape[-1]).sum(0)

    left, right, weights = product
    agreement = for_each_term(left, right, weights)
    significance = (agreement / for_each_term(left**2, right**2, weights**2).sqrt()).nan_to_num(0.0).abs()
    energy = for_each_term(left**2, right**2, torch.ones_like(weights))
    share = agreement / energy
    # Where the rows or the terms resemble each other, so do the errors, and all terms seem more significant.
    usual = float(significance[significance > 0].median()) if significance.any() else 0.0
    is_miscounted = (significance > SIGNIFICANT * max(1, usual / NORMAL_MEDIAN)) & ((share.abs() - 1).abs() < 0.35)
    # A split-K kernel's running sum rightly swallows a part whose terms are all far smaller than the others.
    last_digit = torch.finfo(got.dtype).eps * precise.nan_to_num(0.0, 0.0, 0.0).square().mean().sqrt()
    is_miscounted &= (energy > energy.mean() / 16) | (energy > weights.numel() * last_digit**2 / 4)
    if not is_miscounted.any():
        return None
    term = int((significance * is_miscounted).argmax())
    text = (
        f"{label} {'lacks' if share[term] < 0 else 'counts twice'} term {term + 1:,} of the {len(share):,} in its sums"
    )
    return wrong_at("bias", text, got, want, unravel(int(error.abs().argmax()), got.shape), place)
