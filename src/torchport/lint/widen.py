"""Turning "is this CUDA?" into "is this a GPU?". On a CUDA machine both have the same answer."""

from __future__ import annotations

import ast
import re

from torchport.lint.checks import Check, Kind
from torchport.lint.module import last_name
from torchport.lint.nearby_tensor import tensor_of as tensor_of
from torchport.lint.rewrite import CannotFix, Rewrite, binds_tightly
from torchport.lint.values import is_constant


def widen(rewrite: Rewrite, check: Check) -> None:
    module, node = rewrite.module, check.node
    off_host = f"({rewrite.quoted('cpu')}, {rewrite.quoted('meta')})"
    if check.kind is Kind.AVAILABLE:
        _widen_availability(rewrite, node)
    elif check.kind is Kind.TENSOR:
        if module.mentions(re.compile(r"\.is_cuda *=[^=]|def is_cuda")):
            raise CannotFix("this file defines an `is_cuda` of its own")
        parent = module.parent(node)
        if isinstance(parent, ast.UnaryOp) and module.code(parent) == f"not {module.code(node)}":
            rewrite.replace(parent, f"{module.code(node.value)}.device.type in {off_host}")
            return
        rewrite.rename(node, f"device.type not in {off_host}")
        if binds_tightly(module, node):
            rewrite.surround(node, "(", ")")
    elif check.kind is Kind.NAME:
        left, equal, cpu = module.code(node.left), isinstance(node.ops[0], ast.Eq), rewrite.quoted("cpu")
        if last_name(node.left) == "type":
            rewrite.replace(node, f"{left} {'not in' if equal else 'in'} {off_host}")
        else:  # "cuda:0" must stay unequal
            same = f"{left} == {rewrite.machine()}.type != {cpu}"
            rewrite.replace(node, same if equal else f"not ({same})")
    else:
        raise CannotFix("its CUDA check has no portable form")


def _widen_availability(rewrite: Rewrite, call: ast.Call) -> None:
    module = rewrite.module
    node: ast.expr = call
    test, is_loose = rewrite.has_gpu()
    parent = module.parent(call)
    if module.callee(call).endswith("device_count") and isinstance(parent, ast.Compare):
        rewrite.surround(call, "max(", f", {test})")  # a Mac has one GPU
        return
    if isinstance(parent, ast.IfExp) and is_constant(parent.body, True) and is_constant(parent.orelse, False):
        node = parent
    elif module.callee(call).endswith("device_count") and isinstance(parent, ast.Assign | ast.AnnAssign):
        raise CannotFix("it counts CUDA's GPUs")
    brackets = binds_tightly(module, node) or (is_loose and isinstance(module.parent(node), ast.BoolOp))
    rewrite.replace(node, f"({test})" if brackets else test)
