"""How far a result may lie from the float64 reference. docs/verify-findings.md gives the rule and its reasons."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchport.host import HOST
from torchport.verification.checking import families
from torchport.verification.checking.calls import HALVES, Call
from torchport.verification.checking.reference import MASKED, is_inexact

CHUNK = 2**20
TF32_STEP = 2.0**-10
COARSE = 2.0**-12  # a rounding step above this one is half precision's or TF32's
CPU_ERRORS = 8  # times the CPU's own error
# Rounding steps allowed: (in float32 and float64, in half precision). Halves accumulate in float32, so need fewer.
ARITHMETIC_STEPS, ELEMENTWISE_STEPS, OTHER_STEPS = (4, 2), (64, 4), (256, 4)
# Fused kernels round in between, and Winograd convolution trades accuracy for speed.
FUSED_STEPS = {
    **dict.fromkeys(families.CONVOLUTIONS | families.ATTENTION, (1024, 4)),
    **dict.fromkeys(families.RECURRENT, (1024, 16)),
}
NUDGES = (32, 4)  # times the effect of moving the inputs by one rounding step


class Rule(NamedTuple):
    is_exact: bool
    is_elementwise: bool
    steps: tuple[int, int]
    input_steps: dict[str, float]  # the rounding step of each floating-point argument
    underflows: bool  # it keeps intermediate values in the result's dtype, where small ones lose their digits
    spreads_overflow: bool  # one infinity may reach other elements, by a route that depends on the algorithm
    is_relative: bool = False  # an element's allowance owes nothing to the other elements
    has_mask: bool = False
    has_separate_sums: bool = False  # a NaN among its arguments reaches only the elements that it is a term of


class Gap(NamedTuple):
    """The worst element of a result."""

    ratio: float  # error over allowance; above 1 is wrong
    position: int = 0
    allowance: float = 0.0
    wrong_elements: int = 0


def rule_for(call: Call, device: torch.device) -> Rule:
    op = call.op
    floor = TF32_STEP if may_use_tf32(op.family, device) else 0.0
    if op.family in families.FLOAT32_CONSTANTS:
        floor = torch.finfo(torch.float32).eps
    if op.family in ("_fused_adam", "_fused_adamw") and call.get("self")[0].dtype == torch.float32:
        # The kernels round beta2 to float32 before they take it from 1. That may use 64 of the steps allowed.
        beta = call.get("beta2")
        floor = abs(torch.tensor(beta, dtype=torch.float32, device=HOST).item() - beta) / (1 - beta) / 64
    if op.family in families.ATTENTION and (sums := call.get("logsumexp")) is not None:
        # The backward kernels take each weight from its score less this sum, whose rounding grows with its size.
        sizes = sums[sums.isfinite() & (sums > MASKED)].abs()
        floor = max(floor, torch.finfo(sums.dtype).eps * float(sizes.max()) / 256) if len(sizes) else floor
    steps: dict[str, float] = {}
    for name, tensor in call.leaves():
        if is_inexact(tensor.dtype) and name not in op.outs:
            is_exempt = floor == TF32_STEP and tensor.dtype not in (torch.float32, torch.cfloat)
            step = max(torch.finfo(tensor.dtype).eps, 0 if is_exempt else floor)
            if tensor.dtype == torch.float16 and _may_accumulate_in_float16(op.family, device):
                step *= max(math.sqrt(max(tensor.shape, default=1)) / 8, 1)
            if tensor.dtype in HALVES and op.family == "_trilinear":  # it adds up slices in its own dtype
                step *= max(math.sqrt(max(tensor.shape, default=1)) / 4, 1)
            steps[name] = max(step, steps.get(name, 0.0))
    allowed = ELEMENTWISE_STEPS if op.is_elementwise else FUSED_STEPS.get(op.family, OTHER_STEPS)
    is_complex = any(tensor.is_complex() for _, tensor in call.leaves())
    allowed = ARITHMETIC_STEPS if op.family in families.ARITHMETIC and not is_complex else allowed
    underflows = op.family in families.ATTENTION or op.family in families.RECURRENT
    overwrites = op.family in families.OVERWRITING and not (call.get("accumulate") or call.get("reduce"))
    is_exact = not is_complex and (op.is_exact or overwrites or _divides_whole_numbers(call, steps))
    is_relative = op.family in families.RELATIVE and not is_complex and call.get("rounding_mode") is None
    spreads, is_separate = op.family in families.PRODUCTS, op.family in families.MATRIX_PRODUCTS
    has_mask = _has_mask(call)
    return Rule(is_exact, op.is_elementwise, allowed, steps, underflows, spreads, is_relative, has_mask, is_separate)


def _divides_whole_numbers(call: Call, steps: dict[str, float]) -> bool:
    """Nothing is rounded then, but nudged inputs would excuse 6 % 3 = 3. CUDA's "trunc" uses a reciprocal."""
    if call.op.family not in ("remainder", "fmod", "floor_divide") and call.get("rounding_mode") != "floor":
        return False
    largest = 1 / max([2.0**-20, *steps.values()])
    operands = (torch.as_tensor(call.get(name), dtype=torch.float64, device=HOST) for name in ("self", "other"))
    return all(((each == each.round()) & (each.abs() <= largest)).all() for each in operands)


def _has_mask(call: Call) -> bool:
    """Whether `self` holds a masked score, and the other tensors are finite."""
    if call.op.family not in families.MASKED_BY_SELF or not (mask := call.get("self")).is_floating_point():
        return False
    others = [each for name, each in call.leaves() if name != "self" and name not in call.op.outs]
    return bool((mask < MASKED).any()) and all(each.isfinite().all() for each in others)


def _may_accumulate_in_float16(family: str, device: torch.device) -> bool:
    is_product = device.type == "cuda" and family in families.MATRIX_PRODUCTS
    return is_product and bool(torch.backends.cuda.matmul.allow_fp16_accumulation)


def may_use_tf32(family: str, device: torch.device) -> bool:
    multiplies = family in families.PRODUCTS or family in families.WITH_PRODUCTS_INSIDE
    if device.type != "cuda" or not (multiplies or "linalg" in family or "dist" in family):
        return False
    backends = [torch.backends.cuda.matmul]
    if family in families.CONVOLUTIONS or family in families.RECURRENT:
        backends.append(getattr(torch.backends.cudnn, "conv" if family in families.CONVOLUTIONS else "rnn"))
    return any(backend.fp32_precision == "tf32" for backend in backends)


def _chunks(*tensors: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
    flat = [tensor.reshape(-1) for tensor in tensors]
    for start in range(0, len(flat[0]), CHUNK):
        yield start, [each[start : start + CHUNK] for each in flat]


def wide(values: Tensor) -> Tensor:
    return values.to(torch.complex128 if values.is_complex() else torch.float64)


def _worse(gap: Gap, start: int, ratios: Tensor, allowance: Tensor | None) -> Gap:
    ratio, index = ratios.max(0)
    count = gap.wrong_elements + int((ratios > 1).sum())
    if ratio <= gap.ratio:
        return gap._replace(wrong_elements=count)
    return Gap(float(ratio), start + int(index), 0.0 if allowance is None else float(allowance[index]), count)


def exact_gap(actual: Tensor, expected: Tensor) -> Gap:
    """Equal values pass, as do NaN for NaN and zero for a subnormal number, which GPUs flush."""
    gap = Gap(0.0)
    for start, (got, want) in _chunks(actual, expected):
        if is_inexact(got.dtype):
            tiny = _smallest(got.dtype)
            got, want = wide(got), wide(want)
            wrong = (got != want) & ~(got.isnan() & want.isnan()) & ~((got == 0) & (want.abs() < tiny))
        else:
            wrong = got != want
        gap = _worse(gap, start, torch.where(wrong, math.inf, 0.0), None)
    return gap


def _smallest(dtype: torch.dtype) -> float:
    return torch.finfo(torch.float64 if dtype in (torch.float64, torch.complex128) else torch.float32).tiny


class Tolerance:
    """The allowance of one floating-point result, from the CPU's result and the float64 one."""

    def __init__(self, rule: Rule, expected: Tensor, precise: Tensor) -> None:
        self.rule, self.expected, self.precise = rule, expected.reshape(-1), precise.reshape(-1)
        self.limits = torch.finfo(expected.dtype)
        self.step = max([self.limits.eps, *rule.input_steps.values()])
        self.is_coarse = self.step > COARSE
        # One step among the subnormal halves, or all of float32's subnormal numbers.
        self.floor = max(self.limits.tiny * (1 if rule.underflows else 2 * self.limits.eps), _smallest(expected.dtype))
        self.sensitivity: Tensor | float = 0.0
        self.typical, self.noise, self.has_overflow = (0.0, 0.0, False) if rule.is_relative else self._survey()

    def is_ordinary(self, precise: Tensor) -> Tensor:
        """A mask value such as `finfo.min` would swamp the statistics of the values beside it."""
        is_moderate = precise.abs() < self.limits.max / 2
        return is_moderate & (precise >= MASKED) if self.rule.has_mask else is_moderate

    def _is_overflow(self, expected: Tensor, precise: Tensor) -> Tensor:
        overflows = ~expected.isfinite()
        if self.rule.has_mask:
            overflows &= ~(expected.isneginf() & (precise < self.limits.min / 2))
        return overflows

    def _survey(self) -> tuple[float, float, bool]:
        middles, squares, count, noise, has_overflow = [], 0.0, 0, 0.0, False
        may_spread = not self.rule.has_separate_sums
        for _, (expected, precise) in _chunks(self.expected, self.precise):
            expected, precise = wide(expected), wide(precise)
            has_overflow = has_overflow or bool(self._is_overflow(expected, precise).any())
            # Near the end of the range, a part of any sum may overflow.
            may_spread = may_spread or bool((precise.abs().nan_to_num(0.0, 0.0) > self.limits.max / 16).any())
            ordinary = self.is_ordinary(precise) & expected.isfinite()
            size = torch.where(ordinary, precise.abs(), 0)
            error = torch.where(ordinary, (expected - precise).abs(), 0)
            if self.rule.is_elementwise:  # only cancellation tells on other elements; rounding is each one's own
                error = torch.where(error > 4 * self.step * size, error, 0)
                every = len(size) // 1021 + 1
                sample = size[::every][precise[::every].real >= MASKED]
                middles += [float(sample[sample > 0].median())] if sample.any() else []
            noise = max(noise, float(error.max()))
            squares, count = squares + float(size.clamp(max=1e150).square().sum()), count + len(size)
        typical = min(middles, default=0.0) if self.rule.is_elementwise else math.sqrt(squares / max(count, 1))
        return typical, noise, has_overflow and may_spread

    def learn(self, moved: Tensor) -> None:
        """Widen the allowance by how far the reference `moved` when the inputs were nudged."""
        change = (wide(moved.reshape(-1)) - self.precise).abs().nan_to_num_(0.0, 0.0)
        if self.rule.is_elementwise:
            self.sensitivity = change.add_(self.sensitivity)
        else:
            largest = float(change.masked_fill_(~self.is_ordinary(self.precise), 0).max())
            self.sensitivity = max(float(self.sensitivity), largest)

    def gap(self, actual: Tensor) -> Gap:
        gap, nudges = Gap(0.0), NUDGES[self.is_coarse or self.rule.is_elementwise]
        rounding = self.rule.steps[self.is_coarse] * self.step
        for start, chunk in _chunks(actual, self.expected, self.precise):
            got, expected, precise = map(wide, chunk)
            matches = (got == expected) | (got == precise) | (got.isnan() & (expected.isnan() | precise.isnan()))
            if not self.rule.is_elementwise or got.is_complex():  # whether inf or NaN comes out depends on the order
                spreads = self.has_overflow and self.rule.spreads_overflow
                matches |= ~got.isfinite() & (self._is_overflow(expected, precise) | spreads)
            precise = torch.where(precise.isfinite(), precise, expected)
            own_error = (expected - precise).abs().nan_to_num(0.0, 0.0)
            sensitivity = self.sensitivity
            sensitivity = sensitivity[start : start + CHUNK] if isinstance(sensitivity, Tensor) else sensitivity
            allowance = rounding * (precise.abs().nan_to_num(0.0, 0.0) + self.typical) + self.floor
            allowance += CPU_ERRORS * own_error.clamp(min=self.noise) + nudges * sensitivity
            if not got.is_complex():  # a value at the edge of the range may round to either side of it
                at_edge = got.isinf() & precise.isfinite()
                got = torch.where(at_edge, got.sign() * precise.abs().clamp(min=self.limits.max), got)
            ratios = ((got - precise).abs() / allowance).nan_to_num(math.inf, math.inf).masked_fill(matches, 0)
            gap = _worse(gap, start, ratios, allowance)
        return gap
