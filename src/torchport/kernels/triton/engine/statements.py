"""What a compiled kernel calls for assignments, conditions and loops."""

from __future__ import annotations

import builtins
import operator
import os
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from torchport.kernels.triton.engine import dtypes
from torchport.kernels.triton.engine.arithmetic import ADD, AND, EQUAL, GREATER, LESS, OR, binary
from torchport.kernels.triton.engine.batches import Mismatch, rebuilt, take, together, unite_results
from torchport.kernels.triton.engine.block import NUMBERS, Block
from torchport.kernels.triton.engine.casts import as_block, cast
from torchport.kernels.triton.engine.context import now
from torchport.kernels.triton.engine.errors import (
    BlockAsCondition,
    CompilationError,
    CompileTimeAssertionFailure,
    KernelFault,
)


def variable(value: Any) -> Any:
    """An assigned number is no longer a literal: it has a type of its own."""
    if type(value) is Block:
        return value
    if type(value) in NUMBERS:
        return as_block(value)
    return rebuilt(value, map(variable, value)) if type(value) is tuple else value


def truth(value: Any) -> bool | np.ndarray:
    """True or false if the programs agree, and else an array with the answer of each."""
    if type(value) is not Block:
        return bool(value)
    if value.numel != 1:
        raise BlockAsCondition(f"a condition must be a scalar, not {value}")
    value = as_block(value, dtypes.int1)
    if value.is_uniform:
        return bool(value.base)
    answers = value.array().reshape(-1)
    count = np.count_nonzero(answers)
    return answers if 0 < count < len(answers) else bool(count)


def logic(is_and: bool, value: Any, *rest: Callable[[], Any]) -> Any:
    """`and` and `or` stop early only at a constant."""
    combined = None
    for more in (None, *rest):
        value = value if more is None else more()
        if type(value) is Block:
            as_bool = cast(value, dtypes.int1) if combined is not None else value
            combined = (
                value if combined is None else binary(AND if is_and else OR, cast(combined, dtypes.int1), as_bool)
            )
        elif bool(value) != is_and:
            return value
    return value if combined is None else combined


def negation(value: Any) -> Any:
    return binary(EQUAL, cast(value, dtypes.int1), False) if type(value) is Block else not value


def choose(test: Any, yes: Any, no: Any) -> Any:
    """`a if test else b`. Each program evaluates only its own side."""
    answers = truth(test)
    if isinstance(answers, bool):
        value = yes() if answers else no()
        return variable(value) if type(test) is Block else value
    launch = now.launch
    programs, sides = launch.programs, [np.flatnonzero(answers), np.flatnonzero(~answers)]
    values = []
    for rows, side in zip(sides, (yes, no), strict=True):
        launch.programs = programs[rows]
        values.append(_for_rows(side, rows)())
    launch.programs = programs
    return united(list(zip(sides, values, strict=True)))


def _for_rows(function: Any, rows: np.ndarray) -> Callable[[], Any]:
    variables = dict(function.__globals__)
    variables.update({name: take(variables[name], rows) for name in _names_in(function.__code__) if name in variables})
    cells = tuple(types.CellType(take(cell.cell_contents, rows)) for cell in function.__closure__ or ())
    return types.FunctionType(function.__code__, variables, closure=cells)


def _names_in(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)))


def united(results: list[tuple[np.ndarray, Any]]) -> Any:
    """One value from those that several groups of programs have computed."""
    if len(results) == 1:
        return results[0][1]
    order = together([programs for programs, _ in results])[1]
    try:
        return unite_results([value for _, value in results], [len(programs) for programs, _ in results], order)
    except Mismatch:
        raise CompilationError(f"branches give values of different types: {[value for _, value in results]}") from None


class range:
    """`tl.range`, and Python's own inside a kernel. The options only tune a GPU's code."""

    def __init__(self, arg1: Any, arg2: Any = None, step: Any = None, *tuning: Any, **more_tuning: Any) -> None:
        self.start: Any = 0 if arg2 is None else arg1
        self.end = arg1 if arg2 is None else arg2
        self.step = 1 if step is None else step

    def __iter__(self) -> Iterator[int]:
        return iter(builtins.range(*map(operator.index, (self.start, self.end, self.step))))


class static_range(range):
    """Its variable is a constant."""


class _Unrolled(NamedTuple):
    items: tuple[Any, ...]
    position: int

    def has_more(self) -> bool:
        return self.position < len(self.items)

    def advanced(self) -> tuple[Any, _Unrolled]:
        return self.items[self.position], _Unrolled(self.items, self.position + 1)


class _Counted(NamedTuple):
    position: Block  # in int64, so that the step past the end cannot wrap
    end: Block
    step: Block
    counts_down: bool
    dtype: dtypes.dtype

    def has_more(self) -> Block:
        return binary(GREATER if self.counts_down else LESS, self.position, self.end)

    def advanced(self) -> tuple[Block, _Counted]:
        position, end, step, counts_down, dtype = self
        if not counts_down and np.any(step.base <= 0):
            raise KernelFault("a loop never ends, because its step is not positive")
        return cast(position, dtype), _Counted(binary(ADD, position, step), end, step, counts_down, dtype)


def iterate(items: Any) -> _Unrolled | _Counted:
    if type(items) is not range:
        return _Unrolled(tuple(items), 0)
    bounds = [as_block(each) for each in (items.start, items.end, items.step)]
    if any(each.shape or not each.dtype.is_int() for each in bounds):
        raise CompilationError(f"a loop's bounds and step must be integer scalars, not {bounds}")
    dtype = dtypes.promoted(dtypes.promoted(bounds[0].dtype, bounds[1].dtype), bounds[2].dtype)
    start, end, step = (cast(each.to_host(), dtypes.int64) for each in bounds)
    counts_down = type(items.step) is not Block and items.step < 0  # Triton sees only a constant's sign
    return _Counted(start, end, step, counts_down, dtype)


def check(condition: Any, message: Any = "") -> None:
    """`assert`. As in Triton, one that is not constant is checked only if TRITON_DEBUG is 1."""
    if type(condition) is not Block:
        if not condition:
            raise CompileTimeAssertionFailure(f"an assertion fails: {message}" if message else "an assertion fails")
    elif os.environ.get("TRITON_DEBUG") == "1" and not cast(condition, dtypes.int1).array().all():
        raise KernelFault(f"an assertion fails: {message}" if message else "an assertion fails")


def refuse(problem: str) -> NoReturn:
    raise CompilationError(problem)


HELPERS: dict[str, Any] = {
    "<variable>": variable,
    "<truth>": truth,
    "<logic>": logic,
    "<not>": negation,
    "<choose>": choose,
    "<iterate>": iterate,
    "<assert>": check,
    "<refuse>": refuse,
    "<tuple>": tuple,
    "<value>": lambda constant: getattr(constant, "value", constant),
    "<discarding>": lambda function: getattr(function, "discarding", function),
}
