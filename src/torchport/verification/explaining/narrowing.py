"""Finding what a wrong result depends on, by changing one thing at a time and making the call again."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchport.verification.checking import families, reference
from torchport.verification.checking.calls import Call
from torchport.verification.checking.verdicts import Problem, Verdict
from torchport.verification.explaining.saved_arguments import SavedArgument, replay

MAX_SECONDS = 3.0  # of processor time, spent on making one finding's tensors smaller
LARGE = 2**22  # elements, past which each further call takes seconds
SMALL = 4  # a size that needs no explanation
FEW_CALLS = 2  # a problem that takes more to show is dear to repeat
_NUMBERS = ("alpha", "beta", "value", "min", "max", "other", "exponent", "dim")
_SIZE_LISTS = ("size", "normalized_shape", "bias_sizes", "input_sizes", "input_size", "output_size")
_STATISTICAL = ("random", "bias", "imprecise", "small-values")  # a small result passes: it is too small to judge
_WRONG_NUMBERS = ("values", "non-finite", "unwritten", "residual", "tie-order", *_STATISTICAL)
_VALUES = {"tie-order": "when values are equal", "small-values": "for values far below the largest"}
# Kinds of made-up values to try when evenly spread ones don't show a problem.
_STYLES = {
    "small-values": ("small rows", "small columns", "wide"),
    "residual": ("definite",),
    "tie-order": ("tied",),
    "random": ("small columns",),
}


def _saved_arguments(sample: Call) -> list[tuple[str, SavedArgument]]:
    return list(sample.leaves(SavedArgument))


def _each(sample: Call, change: Callable[[SavedArgument], SavedArgument], only: str | None = None) -> Call:
    return sample.map(lambda name, argument: change(argument) if only in (None, name) else argument, SavedArgument)


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Narrowing:
    def __init__(self, sample: Call, problem: Problem, is_piece: bool) -> None:
        self.kind, self.is_piece = problem.kind, is_piece
        self.conditions: dict[str, str] = {}  # by tag, each a clause after "only"
        self.sample, self.problem = sample, problem  # the smallest call with made-up values that is known to fail
        self.real, self.real_problem = sample, problem
        self.fails_with_made_up_values = False  # whether it is wrong with made-up values too

    @functools.cached_property
    def repeats(self) -> bool:
        """Whether the same call, made again, is wrong again."""
        return self.kind == "missing-error" or self._try(self.real) is False

    def run(self) -> Narrowing:
        if self.kind == "missing-error":  # varying an invalid call could make the device write anywhere
            self.sample = self._with_random_values(extreme=False)
            self.fails_with_made_up_values = not self._is_valid(self.sample)
            self.conditions["values"] = "with arguments that the CPU rejects"
            return self
        if self.repeats:
            if not self.needs_real_inputs:
                self._try_made_up_values()
            for tag, clause, variant in self._variants():
                if tag not in self.conditions and self._try(variant) is True:
                    self.conditions[tag] = clause
        if not self.fails_with_made_up_values:
            self.sample = self._with_random_values(extreme=False)
        elif self._validates_sizes and self.real_problem.calls <= FEW_CALLS:
            self._shrink()
        return self

    @property
    def trigger(self) -> str:
        if not self.repeats and self.is_piece:
            return "only in the whole call, which is too large to repeat: the piece shown is right alone"
        if not self.repeats:
            return "not wrong when repeated alone: it depends on earlier calls or on timing"
        if not self.conditions:
            return "wrong in every variation tried"
        return "only " + " and ".join(self.conditions.values())

    @property
    def needs_real_inputs(self) -> bool:
        return any(name in families.DEPENDENT for name, _ in _saved_arguments(self.real))

    @property
    def is_large(self) -> bool:
        return any(each.values.numel() > LARGE for _, each in _saved_arguments(self.real))

    @property
    def _validates_sizes(self) -> bool:
        """Low-level kernels trust their callers, and would run past a tensor that was made smaller."""
        op = self.real.op
        has_indices = any(each.values.dtype in (torch.int32, torch.int64) for _, each in _saved_arguments(self.real))
        checks_indices = op.is_elementwise or (op.is_exact and "backward" not in op.family)
        return op.namespace == "aten" and op.family not in families.RECURRENT and (checks_indices or not has_indices)

    def blame_history(self) -> None:
        """A variation that missed a kernel's cache looked like a condition, but was none."""
        self.conditions = {"history": "after certain earlier calls, if it is the known bug that it resembles"}

    def replay(self, sample: Call, run: Callable[[Call], Any] = Call.run) -> Verdict | None:
        return replay(sample, run, self.real_problem)

    def _is_valid(self, sample: Call) -> bool:
        """The CPU sees each variation first, because a device may not survive an invalid one."""
        call = reference.for_host(sample.map(lambda _, argument: argument.values, SavedArgument))
        for attempt in (lambda: call, lambda: reference.in_float64(call)):
            try:
                reference.run_on_host(attempt())
            except Exception:
                continue
            return True
        return False

    def _try(self, sample: Call, adopt: bool = False) -> bool | None:
        """True if the device is right, False if it is wrong in the same way, None if there is no telling."""
        verdict = self.replay(sample) if sample is self.real or self._is_valid(sample) else None
        if verdict is None or verdict.problem is None:
            return None if verdict is None else True
        kinds = (self.kind, verdict.problem.kind)
        if kinds[0] != kinds[1] and not all(kind in _WRONG_NUMBERS for kind in kinds):
            return None
        if adopt:
            self.sample, self.problem = sample, verdict.problem
        return False

    def _with_random_values(self, extreme: bool, attempt: int = 0, style: str = "") -> Call:
        seeds = itertools.count(100 * attempt)
        outward = self.kind == "missing-error"
        sample = _each(self.real, lambda each: each.with_random_values(next(seeds), extreme, outward, style))
        if "save_mean" in sample.arguments and sample.get("train") is not False:
            # Batch norm's saved statistics must fit its input. At 1, a variance and its inverse root agree.
            recipes = {
                "input": (0, 1, next(seeds), "normalised"),
                "save_mean": (0, 0, 0),
                "save_invstd": (1, 1, 0),
                "save_var": (1, 1, 0),
            }
            sample = sample.map(
                lambda name, each: each.made_up(*recipes[name]) if name in recipes else each, SavedArgument
            )
        return sample

    def _try_made_up_values(self) -> None:
        is_tiny = all(each.values.numel() <= 64 for _, each in _saved_arguments(self.real))
        for attempt in range(
            8 if is_tiny and self.real_problem.calls <= FEW_CALLS else 1
        ):  # a few values may miss the bug by chance
            if (ordinary := self._try(self._with_random_values(False, attempt), adopt=True)) is False:
                break
        others = [*((False, style) for style in _STYLES.get(self.kind, ())), (True, "")]
        self.fails_with_made_up_values = ordinary is False or any(
            self._try(self._with_random_values(extreme, style=style), adopt=True) is False for extreme, style in others
        )
        if ordinary is True:
            self.conditions["values"] = _VALUES.get(self.kind, "for certain values")

    def _variants(self) -> Iterator[tuple[str, str, Call]]:
        sample, saved = self.real, _saved_arguments(self.real)
        strided = list(dict.fromkeys(name for name, each in saved if not each.is_contiguous))
        for name in strided:
            yield "layout", f"when `{name}` is non-contiguous", _each(sample, SavedArgument.contiguous, name)
        if len(strided) > 1:
            yield "layout", "when an argument is non-contiguous", _each(sample, SavedArgument.contiguous)
        shifted = list(dict.fromkeys(name for name, each in saved if each.offset))
        for only in [*shifted, *[None] * (len(shifted) > 1)]:
            subject = f"`{only}`" if only else "an argument"
            yield "offset", f"when {subject} has a storage offset", _each(sample, lambda s: s.replace(offset=0), only)
        is_view = strided or shifted or any(each.tail for _, each in saved)
        if is_view and not self.conditions.keys() & {"layout", "offset"}:
            plain = _each(sample, lambda each: each.contiguous().replace(offset=0, tail=0))
            yield "layout", "when an argument is a view of other memory", plain
        yield from self._dtype_variants()
        for name in () if self.is_large else _NUMBERS:
            number = sample.arguments.get(name)
            if isinstance(number, float) and number.is_integer():
                yield "scalar", f"when `{name}` is a float", sample.replace(**{name: int(number)})
            if type(number) in (int, float) and number != 1 and name not in ("min", "max"):
                one = 1.0 if isinstance(number, float) else 1
                yield "scalar", f"when `{name}` is {number:.3g}, not 1", sample.replace(**{name: one})
        if sample.get("non_blocking"):
            yield "non-blocking", "when non_blocking=True", sample.replace(non_blocking=False)

    def _dtype_variants(self) -> Iterator[tuple[str, str, Call]]:
        sample = self.real
        held = [each.values.dtype for _, each in _saved_arguments(sample) if each.values.dtype != torch.bool]
        dtypes = list(dict.fromkeys([*held, *(each for _, each in sample.leaves(torch.dtype))]))
        names = " with ".join(map(_dtype_name, dtypes))

        def all_in(dtype: torch.dtype) -> Call:
            cast = _each(sample, lambda each: each if each.values.dtype == torch.bool else each.cast(dtype))
            return cast.map(lambda _, __: dtype, torch.dtype)

        if len(dtypes) > 1:
            yield "mixed", f"when dtypes are mixed ({names})", all_in(dtypes[0])
        if dtypes and dtypes != [torch.float32] and "mixed" not in self.conditions:
            yield "dtype", f"for {names} (float32 is right)", all_in(torch.float32)

    def _shrink(self) -> None:
        deadline = time.process_time() + MAX_SECONDS
        if isinstance(k := self.sample.arguments.get("k"), int):
            self._bisect(k, 1, lambda sample, _, size: sample.replace(k=size), "`k`", deadline)
        sizes: dict[int, str] = {}
        for name, argument in _saved_arguments(self.sample):
            for dimension, size in enumerate(argument.values.shape):
                sizes.setdefault(size, f"dimension {dimension} of `{name}`")
        for size in sorted((size for size in sizes if size > SMALL), reverse=True):
            self._bisect(size, SMALL, _resized, sizes[size], deadline)

    def _bisect(self, size: int, least: int, change: Callable[..., Call], subject: str, deadline: float) -> None:
        """Find the smallest value that still fails. It is a condition if the one below it was seen to be right."""
        start, failing, below, is_right_below = self.sample, size, least - 1, False
        candidates = iter((least, size - 1, size - 2))  # a size is often just past its threshold
        while failing - below > 1 and time.process_time() < deadline:
            middle = next(candidates, (below + failing) // 2)
            outcome = self._try(change(start, size, middle), adopt=True)
            if outcome is False:
                failing = middle
            else:
                below, is_right_below = middle, outcome is True
        if is_right_below and failing > 2 * SMALL and not self.real.is_random and self.problem.kind not in _STATISTICAL:
            bound = f"at least {failing:,}" if failing - below == 1 else f"above {below:,}"
            self.conditions[f"size {size}"] = f"when {subject} is {bound}"


def _resized(sample: Call, old: int, new: int) -> Call:
    def swap(sizes: Any) -> list[int]:
        return [new if size == old else size for size in sizes]

    lists = {name: swap(sample.get(name)) for name in _SIZE_LISTS if isinstance(sample.arguments.get(name), list)}
    return _each(sample, lambda each: each.resized(swap(each.values.shape))).replace(**lists)
