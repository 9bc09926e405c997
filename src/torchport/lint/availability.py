"""Tests that ask whether the machine has CUDA, and nothing else."""

from __future__ import annotations

import ast
import re
from typing import Any

from torchport.lint.module import Module, path_of
from torchport.lint.values import is_constant


def asks_only_for_cuda(module: Module, test: Any, depth: int = 3) -> bool:
    if isinstance(test, ast.IfExp) and is_constant(test.body, True) and is_constant(test.orelse, False):
        return asks_only_for_cuda(module, test.test, depth)
    if isinstance(test, ast.Call) and path_of(test.func) == "bool" and test.args:
        return asks_only_for_cuda(module, test.args[0], depth)
    if isinstance(test, ast.Name) and depth and not module.mentions(re.compile(rf"global .*\b{test.id}\b")):
        values = module.values(test)
        return len(values) == 1 and asks_only_for_cuda(module, values[0], depth - 1)
    return module.callee(test) == "torch.cuda.is_available"


def asks_for_any_gpu(module: Module, test: Any) -> bool:
    """The tests that `fix` writes in their place."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or):
        return list(map(module.callee, test.values)) == ["torch.cuda.is_available", "torch.backends.mps.is_available"]
    if isinstance(test, ast.Compare):
        return bool(re.fullmatch(r"_pick_device_*\(\)\.type != .cpu.", module.code(test)))
    return module.callee(test) == "torch.accelerator.is_available"
