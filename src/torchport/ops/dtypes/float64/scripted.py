"""TorchScript that makes doubles although no argument is one.

A call that the device refuses halfway cannot be made again, because it may have written or drawn random numbers.
So each function's graph is read once, before its first call.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import _C
from torchport.core.runtime import Runtime

_VERDICT = "_torchport_makes_doubles"
_DOUBLE_CODES = (7, 10)  # of float64 and complex128 in c10::ScalarType


def install(runtime: Runtime, call_with_mode: Function) -> None:
    for owner in (torch.ScriptFunction, torch.ScriptMethod):
        wrap(runtime.ledger, owner, "__call__", functools.partial(_with_mode_if_needed, call_with_mode))


def _with_mode_if_needed(call_with_mode: Function, original: Function) -> Function:
    def __call__(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (makes_doubles := vars(script).get(_VERDICT)) is None:
            makes_doubles = vars(script)[_VERDICT] = _names_a_double(script.inlined_graph)
        if makes_doubles and not torch.compiler.is_compiling():
            return call_with_mode(original, (script, *args), kwargs)
        return original(script, *args, **kwargs)

    return __call__


def _names_a_double(graph: Any) -> bool:
    values = [node.output() for node in graph.findAllNodes("prim::Constant")]
    codes = [each for each in values if each.type().kind() == "IntType" and each.toIValue() in _DOUBLE_CODES]
    return any(_is_dtype(use) for code in codes for use in code.uses())


def _is_dtype(use: Any) -> bool:
    """A dtype is a plain integer in a graph. Only the name of the argument that takes it tells them apart."""
    if (schema := use.user.schema()) == "(no schema)":
        return False
    arguments = _C.parse_schema(schema).arguments
    return use.offset < len(arguments) and arguments[use.offset].name == "dtype"
