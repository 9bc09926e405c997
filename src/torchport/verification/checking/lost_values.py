"""Two ways to lose digits that leave a mark of their own: flushing small values to zero, and truncating."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.verification.checking import families
from torchport.verification.checking.accumulation import is_nearly_constant_product
from torchport.verification.checking.calls import HALVES, Call
from torchport.verification.checking.tolerance import Tolerance, wide
from torchport.verification.checking.verdicts import Verdict, unravel, wrong_at

SMALLEST = (2.0**-60, 2.0**-100)  # below it an intermediate value may underflow: (a square, any other)
MAX_SAMPLES = 2**16
ENOUGH = 64  # different roundings, all one way


class Zeros:
    """The elements that are zero on the device, although the CPU gets them right and they are not."""

    def __init__(self, call: Call, tolerance: Tolerance, actual: Tensor) -> None:
        self.is_certain = call.op.family in families.NO_CANCELLATION
        self.margin = 2 if call.op.is_elementwise else 16
        least = max(SMALLEST[self.is_certain], tolerance.limits.tiny * (16 if tolerance.rule.underflows else 1))
        if call.op.family in families.CONVOLUTIONS:  # Winograd's and Fourier's methods lose small values among large
            largest = float(tolerance.precise.abs().nan_to_num(0.0, 0.0).max())
            least = max(least, tolerance.rule.steps[tolerance.is_coarse] * tolerance.step * largest)
        places = ((actual.reshape(-1) == 0) & (tolerance.expected != 0)).nonzero()[:, 0]
        expected, precise = wide(tolerance.expected[places]), wide(tolerance.precise[places])
        is_lost = (precise.abs() >= least) & ((expected - precise).abs() <= 4 * tolerance.step * precise.abs())
        # A recurrent kernel may take its gates from a fast tanh, which saturates.
        is_lost &= call.op.family not in families.ABSOLUTE_ERRORS | families.RECURRENT | families.GRID_GRADIENTS
        self.places, self.values = places[is_lost], precise[is_lost]
        self.enough = min(4 + len(self.places) // 10**5, 64)  # among many differences, a few look stable by chance

    def learn(self, moved: Tensor) -> None:
        """A difference of nearly equal numbers may rightly come out as zero."""
        if not self.is_certain:
            is_stable = (moved.reshape(-1)[self.places] - self.values).abs() * self.margin < self.values.abs()
            self.places, self.values = self.places[is_stable], self.values[is_stable]

    @property
    def ratio(self) -> float:
        is_enough = len(self.places) and (self.is_certain or len(self.values.abs().unique()) >= self.enough)
        return float("inf") if is_enough else 0.0

    def verdict(self, label: str, got: Tensor, want: Tensor, place: int) -> Verdict:
        if not self.ratio:
            return Verdict(0.0)
        size, largest = self.values.abs().max(0)
        text = f"{label} is zero in {len(self.places):,} elements that should be small, up to {float(size):.2g}"
        return wrong_at("small-values", text, got, want, unravel(int(self.places[largest]), got.shape), place)


def truncation(call: Call, label: str, got: Tensor, want: Tensor, precise: Tensor, place: int) -> Verdict | None:
    """Rounding to half precision that always goes one way. Each error is under one step, but they add up."""
    if got.dtype not in HALVES or got.numel() < ENOUGH or _has_finer_scalar(call, got.dtype):
        return None
    if is_nearly_constant_product(call, want):
        return None
    every = (got.numel() // MAX_SAMPLES) | 1
    actual, expected, exact = (each.reshape(-1)[::every].double() for each in (got, want, precise))
    limits = torch.finfo(got.dtype)
    step = limits.eps * exact.abs().log2().floor().exp2()
    is_rounded = ((expected - exact).abs() > step / 64) & (exact.abs() > limits.tiny) & expected.isfinite()
    for ways, toward in ((("away from zero", "toward zero"), exact.sign()), (("up", "down"), 1.0)):
        for way, direction in zip(ways, (toward, -toward), strict=True):
            moved, own = ((each - exact) * direction / step for each in (actual, expected))
            follows = (moved > 0) & (moved < 1) & is_rounded
            if follows.sum() < 0.98 * is_rounded.sum():
                continue
            differs = follows & (own < 0)
            if differs.sum() >= is_rounded.sum() / 4 and len(exact[differs].unique()) >= ENOUGH // 2:
                index = unravel(int(differs.byte().argmax()) * every, got.shape)
                return wrong_at("bias", f"{label} is always rounded {way}, not to nearest", got, want, index, place)
    return None


def _has_finer_scalar(call: Call, dtype: torch.dtype) -> bool:
    """A device that rounds such a factor first moves every element the same way."""
    numbers = [each for _, each in call.leaves(float)] + [
        each for _, each in call.leaves(int) if call.op.is_elementwise
    ]
    numbers += [each.item() for _, each in call.leaves() if not each.dim() and each.is_floating_point()]
    is_scaled = call.op.is_elementwise or call.op.family in families.MATRIX_PRODUCTS
    return is_scaled and any(torch.tensor(float(each), dtype=dtype, device="cpu").item() != each for each in numbers)
