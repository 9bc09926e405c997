"""A block's operators, and the functions that are also its methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.kernels.triton.engine import arithmetic, dtypes, statements
from torchport.kernels.triton.engine.arithmetic import Operation, binary
from torchport.kernels.triton.engine.block import Block, elementwise
from torchport.kernels.triton.engine.casts import as_block
from torchport.kernels.triton.language import access, math, reductions, shapes

_ARITHMETIC = {
    "add": arithmetic.ADD,
    "sub": arithmetic.SUBTRACT,
    "mul": arithmetic.MULTIPLY,
    "truediv": arithmetic.DIVIDE,
    "floordiv": arithmetic.QUOTIENT,
    "mod": arithmetic.REMAINDER,
    "and": arithmetic.AND,
    "or": arithmetic.OR,
    "xor": arithmetic.XOR,
    "lshift": arithmetic.LEFT,
    "rshift": arithmetic.RIGHT,
}
_COMPARISONS = {
    "lt": arithmetic.LESS,
    "le": arithmetic.AT_MOST,
    "gt": arithmetic.GREATER,
    "ge": arithmetic.AT_LEAST,
    "eq": arithmetic.EQUAL,
    "ne": arithmetic.UNEQUAL,
}


def _operator(operation: Operation, is_reflected: bool = False) -> Callable[[Block, Any], Any]:
    if is_reflected:
        return lambda self, other: binary(operation, other, self)
    if operation is arithmetic.EQUAL or operation is arithmetic.UNEQUAL:  # kernels write `pointer != None`
        return lambda self, other: NotImplemented if other is None else binary(operation, self, other)
    return lambda self, other: binary(operation, self, other)


def _negative(x: Block) -> Block:
    if not x.dtype.is_floating():
        return binary(arithmetic.SUBTRACT, as_block(0, x.dtype), x)
    return Block(-x.base, x.dtype, x.shape) if x.is_uniform else elementwise(torch.neg, x.dtype, x)


def _inverse(x: Block) -> Block:
    return binary(arithmetic.XOR, x, as_block(-1, x.dtype))


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*args, **kwargs)


def install() -> None:
    methods: dict[str, Any] = {
        **{f"__{name}__": _operator(each) for name, each in (_ARITHMETIC | _COMPARISONS).items()},
        **{f"__r{name}__": _operator(each, is_reflected=True) for name, each in _ARITHMETIC.items()},
        **{name: getattr(module, name) for module in (math, reductions, shapes) for name in module.__all__},
        **{name: _as_method(getattr(access, name)) for name in access.__all__ if name.startswith(("atomic", "store"))},
        "__neg__": _negative,
        "__pos__": lambda x: x,
        "__invert__": _inverse,
        "T": property(shapes.trans),
        "to": shapes.cast,
        "cdiv": lambda x, div: (x + (div - 1)) // div,
        "logical_and": lambda x, y: statements.logic(True, as_block(x, dtypes.int1), lambda: as_block(y)),
        "logical_or": lambda x, y: statements.logic(False, as_block(x, dtypes.int1), lambda: as_block(y)),
    }
    for name, method in methods.items():
        setattr(Block, name, method)
