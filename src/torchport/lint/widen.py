"""Turning "is this CUDA?" into "is this an accelerator?". On a CUDA machine both have the same answer."""

from __future__ import annotations

import ast
import re

from torchport.lint.checks import Check, Kind
from torchport.lint.module import last_name
from torchport.lint.rewrite import CannotFix, Rewrite, binds_tightly


def tensor_of(check: Check) -> ast.expr | None:
    """`x` of `x.is_cuda` or of `x.device.type == "cuda"`."""
    if check.kind is Kind.TENSOR:
        return check.node.value
    left = check.node.left
    is_type = isinstance(left, ast.Attribute) and left.attr == "type"
    return left.value.value if is_type and getattr(left.value, "attr", "") == "device" else None


def widen(rewrite: Rewrite, check: Check) -> None:
    module, node = rewrite.module, check.node
    off_host = f"({rewrite.quoted('cpu')}, {rewrite.quoted('meta')})"
    if check.kind is Kind.AVAILABLE:
        rewrite.replace(node.func, f"{rewrite.torch}.accelerator.{module.callee(node).rpartition('.')[2]}")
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
            same = f"{left} == {rewrite.helper}().type != {cpu}"
            rewrite.replace(node, same if equal else f"not ({same})")
    else:
        raise CannotFix("its CUDA check has no portable form")
