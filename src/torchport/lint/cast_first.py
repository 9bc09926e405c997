"""`x.to(device)[i].float()` becomes `x.float().to(device)[i]`: the same numbers, and no float64 on the device."""

from __future__ import annotations

import ast
from functools import partial
from typing import Any

from torchport.lint.module import Module
from torchport.lint.rewrite import Rewrite
from torchport.lint.rule import Fix
from torchport.lint.values import destination, method

_KEEP_THE_VALUES = {"view", "reshape", "unsqueeze", "squeeze", "flatten", "permute", "transpose", "contiguous"}


def cast_first(module: Module, move: ast.Call) -> Fix | None:
    """The fix, if only indexing and reshaping stand between a move and `.float()`."""
    if method(move) not in ("to", "cuda") or len(move.args) > 1:
        return None
    if any(entry.arg not in ("device", "non_blocking") for entry in move.keywords):
        return None
    if method(move) == "to" and destination(module, move) is None:
        return None
    value: Any = move
    for child, parent in module.lineage(move):
        if isinstance(parent, ast.Call) and child is parent.func:
            rest = module.code(parent).removeprefix(module.code(value))
            if rest == ".float()":
                return partial(_swap, move, value, parent)
            if method(parent) not in _KEEP_THE_VALUES or "torch." in rest:
                return None
            value = parent
        elif not isinstance(parent, ast.Subscript | ast.Attribute) or parent.value is not value:
            return None
        elif isinstance(parent, ast.Subscript):
            value = parent
    return None


def _swap(move: ast.Call, before_cast: ast.expr, cast: ast.Call, rewrite: Rewrite) -> None:
    rewrite.rename(move.func, f"float().{method(move)}")  # type: ignore[arg-type]
    rewrite.replace_span(rewrite.module.span(before_cast)[1], rewrite.module.span(cast)[1], "")
