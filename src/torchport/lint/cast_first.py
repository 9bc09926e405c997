"""`x.to(device)[i].float()` becomes `x.float().to(device)[i]`: the same numbers, and no float64 on the device."""

from __future__ import annotations

import ast
from functools import partial
from typing import Any

from torchport.lint.module import Module
from torchport.lint.rewrite import Rewrite
from torchport.lint.rule import Fix
from torchport.lint.values import destination, method, receiver

_KEEP_THE_VALUES = {"view", "reshape", "unsqueeze", "squeeze", "flatten", "permute", "transpose", "contiguous"}


def cast_first(module: Module, move: ast.Call) -> Fix | None:
    """The fix, if only indexing and reshaping stand between a move and `.float()`."""
    if method(move) not in ("to", "cuda") or len(move.args) > 1:
        return None
    if any(entry.arg not in ("device", "non_blocking") for entry in move.keywords):
        return None
    if method(move) == "to" and destination(module, move) is None:
        return None
    node: Any = move
    while True:
        parent: Any = module.parent(node)
        call = module.parent(parent) if type(parent) is ast.Attribute else None
        if type(parent) is ast.Subscript and parent.value is node:
            node = parent
        elif call is None or getattr(call, "func", None) is not parent:
            return None
        elif parent.attr in _KEEP_THE_VALUES and "torch." not in module.code(call).removeprefix(module.code(parent)):
            node = call
        elif (
            module.code(call) == module.code(node) + ".float()"
            and module.span(move)[0] == module.span(receiver(move))[0]
        ):
            return partial(_swap, move, node, call)
        else:
            return None


def _swap(move: ast.Call, before_cast: ast.expr, cast: ast.Call, rewrite: Rewrite) -> None:
    rewrite.surround(receiver(move), "", ".float()")
    rewrite.replace_span(rewrite.module.span(before_cast)[1], rewrite.module.span(cast)[1], "")
