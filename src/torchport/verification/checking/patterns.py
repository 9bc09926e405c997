"""Errors that each lie within the allowance, but together are not rounding. docs/verify-findings.md has the rules.

Each pattern is a measure of the whole error. The same measure of the CPU's own error, and of the change that rounding
the inputs makes, says how much of it a right kernel may show.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torchport.verification.checking import families
from torchport.verification.checking.accumulation import is_nearly_constant_product
from torchport.verification.checking.calls import Call
from torchport.verification.checking.tolerance import CPU_ERRORS, Tolerance, wide
from torchport.verification.checking.verdicts import Verdict, unravel, worst_of, wrong_at

MAX_ELEMENTS = 2**22
MAX_SAMPLES = 2**16  # for a measure of the whole result
SHORTEST_ROW = 8
SMALL_ROW = 1 / 4  # of the result's size; in larger rows the allowance is tight enough
SMALLEST = 2.0**-60  # its square is about to underflow in float32
FLOAT32_NOISE = 2.0**-20  # of the largest element: what an intermediate value's rounding can leave
GROSS = 1 / 8  # the relative error that is wrong in a small row of any op
# Rounding steps allowed: (in float32 and float64, in half precision and TF32).
LEAN_STEPS = {"product": (64, 0.6), "elementwise": (32, 1), "other": (128, 1), "fused": (256, 1.5)}
NOISE_STEPS = {"product": 1.5, "elementwise": 2, "other": 2, "fused": 3}
UNKNOWN_KERNEL = 2.5  # times as many, in half precision, for an op that may round at every step


def _root_mean_square(values: Tensor, dims: tuple[int, ...] | None = None) -> Tensor:
    if dims == ():
        return values.abs()
    norm = torch.linalg.vector_norm(values, dim=dims, keepdim=dims is not None)
    return norm * math.sqrt(norm.numel() / values.numel())


class Measure:
    """One number, or one for each row, that `of` takes from an error."""

    def __init__(
        self, name: str, of: Callable[[Tensor], Tensor], error: Tensor, allowance: Tensor, nudges: float
    ) -> None:
        self.name, self.of, self.of_change, self.nudges = name, of, of, nudges
        self.value, self.allowance = of(error), allowance
        self.chance: Tensor | float = 0.0

    def learn(self, change: Tensor) -> None:
        self.allowance = torch.maximum(self.allowance, self.nudges * self.of_change(change).abs())

    @property
    def ratios(self) -> Tensor:
        return (self.value.abs() / (self.allowance + self.chance)).nan_to_num(0.0, math.inf)


class Patterns:
    def __init__(self, call: Call, tolerance: Tolerance, actual: Tensor) -> None:
        self.call, self.tolerance, self.shape = call, tolerance, actual.shape
        self.part = _last_part(actual.shape)
        got, expected, precise = (self._cut(each) for each in (actual, tolerance.expected, tolerance.precise))
        self.usable = got.isfinite() & expected.isfinite() & tolerance.is_ordinary(precise)
        self.reference = torch.where(self.usable, precise, 0)
        self.unit = float(self.reference.abs().max()) or 1.0  # so that squares neither overflow nor vanish
        self.error, self.own = self._difference(got), self._difference(expected)
        self.sizes, self.floor = self.reference.abs() / self.unit, tolerance.floor / self.unit
        op = call.op
        self.style = "elementwise" if op.is_elementwise else "other"
        if op.family in families.PRODUCTS:
            self.style = "product" if op.family in families.MATRIX_PRODUCTS else "fused"
        is_known = op.family in families.PRODUCTS or op.family in families.FLOAT32_INSIDE
        self.margin = 1 if is_known or not tolerance.is_coarse else UNKNOWN_KERNEL
        self.is_one_number = is_nearly_constant_product(call, tolerance.expected)
        self.measures = [*self._leans(), *self._noise(), *self._small_rows()]

    def _cut(self, values: Tensor) -> Tensor:
        return wide(values.reshape(self.shape)[self.part])

    def _difference(self, values: Tensor) -> Tensor:
        return torch.where(self.usable & values.isfinite(), values - self.reference, 0) / self.unit

    def _sample(self, values: Tensor) -> Tensor:
        return values.reshape(-1)[:: (values.numel() // MAX_SAMPLES) | 1]

    def _leans(self) -> Iterator[Measure]:
        """Rounding errors average out. A wrong factor, or a wrong constant added, does not."""
        tolerance, sizes = self.tolerance, self._sample(self.sizes)
        if self.call.op.family in families.RECURRENT or self.is_one_number or len(sizes) < 16 or not sizes.any():
            return
        weights = 1 / (sizes + sizes.mean())  # a few large elements must not decide alone
        weights /= (weights * sizes).sum()
        steps = LEAN_STEPS[self.style][tolerance.is_coarse] * self.margin
        if self.style == "fused" or (self.style == "product" and tolerance.is_coarse):
            steps += _longest_sum(self.call) * 2.0**-26 / max(tolerance.step, 2.0**-23)  # tensor cores truncate sums
        is_plain = tolerance.step == tolerance.limits.eps and self.call.get("alpha") in (None, 1)
        if self.style == "product" and not is_plain:  # and TF32's inputs; a factor may be rounded to half precision
            steps += 1
        base = steps * tolerance.step + self.floor * weights.sum()
        # Equal elements have equal errors, which don't average out.
        copies = len(sizes) / len(self._sample(self.sizes)[:4096].unique()) * min(4096 / len(sizes), 1)
        chance = 4 * math.sqrt(copies) * torch.linalg.vector_norm(self._sample(self.error) * weights)
        for name, along in (("scale", weights * self._sample(self.reference).sgn().conj()), ("offset", weights)):

            def lean(error: Tensor, along: Tensor = along) -> Tensor:
                return (self._sample(error) * along).sum().real

            allowance = base + (2 if tolerance.is_coarse else CPU_ERRORS) * lean(self.own).abs()
            nudges = (1 if self.style == "elementwise" else 3) if tolerance.is_coarse else 16
            measure = Measure(name, lean, self.error, allowance, nudges)
            measure.chance = chance
            # Rounding a mean, or any other value that many elements share, moves them all the same way.
            if not tolerance.is_coarse or self.margin > 1 or "_norm" in self.call.op.family:
                measure.of_change = lambda change: (self._sample(change).abs() * weights).sum()
            yield measure

    def _noise(self) -> Iterator[Measure]:
        """In half precision the allowance of a single element is several percent, which no kernel needs on average."""
        if not self.tolerance.is_coarse or self.call.op.family in families.RECURRENT:
            return

        def noise(error: Tensor) -> Tensor:
            return _root_mean_square(error)

        is_few = self.error.numel() < 64 or self.is_one_number  # then chance plays a part
        steps = NOISE_STEPS[self.style] * self.margin * (1.5 if is_few else 1)
        own = (CPU_ERRORS if is_few else 4) * noise(self.own)
        allowance = torch.maximum(steps * self.tolerance.step * noise(self.sizes), own) + self.floor
        yield Measure("noise", noise, self.error, allowance, steps * (2 if is_few else 1))

    def _small_rows(self) -> Iterator[Measure]:
        """A row is judged by its own size, where the op computes it apart from the large ones."""
        tolerance, is_separate = self.tolerance, self.call.op.family in families.SEPARATE_ROWS
        steps = tolerance.rule.steps[tolerance.is_coarse]
        whole = _root_mean_square(self.sizes)
        for dims in _rows(self.call, self.sizes.shape):
            sizes = _root_mean_square(self.sizes, dims)
            is_small = sizes < SMALL_ROW * whole
            if not is_separate:  # where the CPU loses digits, another algorithm may lose them all
                is_small &= _root_mean_square(self.own, dims) <= 4 * tolerance.step * sizes
                is_small &= sizes > (FLOAT32_NOISE if tolerance.is_coarse else 0)
            if not is_small.any():
                continue

            def of_rows(error: Tensor, dims: tuple[int, ...] = dims, is_small: Tensor = is_small) -> Tensor:
                return _root_mean_square(error, dims) * is_small

            share = steps * tolerance.step if is_separate else max(GROSS, 2 * steps * tolerance.step)
            allowance = share * sizes + 2 * CPU_ERRORS * of_rows(self.own) + max(self.floor, SMALLEST / self.unit)
            is_short = self.sizes.numel() < SHORTEST_ROW * sizes.numel()
            yield Measure("rows", of_rows, self.error, allowance, steps * (4 if is_short else 1))

    def learn(self, moved: Tensor) -> None:
        change = self._difference(self._cut(moved))
        for measure in self.measures:
            measure.learn(change)

    @property
    def ratio(self) -> float:
        return max((float(measure.ratios.max()) for measure in self.measures), default=0.0)

    def verdict(self, label: str, got: Tensor, want: Tensor, place: int) -> Verdict:
        verdicts = [self._judge(measure, label, got, want, place) for measure in self.measures]
        return next((each for each in verdicts if each.problem), worst_of(verdicts))

    def _judge(self, measure: Measure, label: str, got: Tensor, want: Tensor, place: int) -> Verdict:
        ratios = measure.ratios
        if (ratio := float(ratios.max())) <= 1:
            return Verdict(ratio)
        distance, value = (self.error - self.own).abs(), float(measure.value.sum())
        if measure.name == "scale":
            kind, text = "bias", f"is {100 * abs(value):.2g}% too {'large' if value > 0 else 'small'} on average"
        elif measure.name == "offset":
            way = "high" if value > 0 else "low"
            kind, text = "bias", f"is too {way} on average, by {100 * abs(value):.2g}% of its size"
        elif measure.name == "noise":
            share, own = (100 * each / float(measure.of(self.sizes)) for each in (value, float(measure.of(self.own))))
            kind, text = "imprecise", f"is off by {share:.2g}% of its size, where the CPU's is off by {own:.2g}%"
        else:
            kind, text = "small-values", f"is wrong in {int((ratios > 1).sum()):,} small rows, columns or elements"
            distance = distance * (ratios == ratios.max())
        index = unravel(int(distance.argmax()), distance.shape)
        index = [each + (window.start or 0) for each, window in zip(index, self.part, strict=True)]
        return wrong_at(kind, f"{label} {text}", got, want, index, place)._replace(ratio=ratio)


def _longest_sum(call: Call) -> int:
    if call.op.family == "convolution_backward":
        return call.get("grad_output").numel() // call.get("grad_output").shape[1]
    return max(max(each.shape, default=1) for _, each in call.leaves())


def _last_part(shape: torch.Size) -> tuple[slice, ...]:
    windows = []
    for dimension, length in enumerate(shape):
        windows.append(slice(max(length - max(MAX_ELEMENTS // shape[dimension + 1 :].numel(), 1), 0), None))
    return tuple(windows)


def _rows(call: Call, shape: torch.Size) -> list[tuple[int, ...]]:
    """Each way to group the result's elements, as the dimensions that one group spans."""
    family, every = call.op.family, tuple(range(len(shape)))
    if family in families.CONVOLUTIONS and len(shape) > 2:  # Winograd's and Fourier's methods mix the positions
        return [every[1:], (0, *every[2:])]
    if family in families.ABSOLUTE_ERRORS:
        return []
    if family == "_fft_c2c":
        return [tuple(call.get("dim"))] if shape else []
    if family in families.SEPARATE_ELEMENTS:
        return [()]
    if family in families.SEPARATE_ROWS:
        return [(each,) for each in every if shape[each] >= SHORTEST_ROW] or [()]
    has_rows = len(shape) > 1 and shape[1:].numel() >= SHORTEST_ROW and family not in families.RECURRENT
    return [every[1:]] if has_rows and "linalg" not in family else []
