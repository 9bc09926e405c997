"""Turning "is this CUDA?" into "is this a GPU?". On a CUDA machine both have the same answer."""

from __future__ import annotations

import ast
import re
from typing import Any

from torchport.lint.checks import Check, Kind
from torchport.lint.module import last_name
from torchport.lint.rewrite import CannotFix, Rewrite, binds_tightly
from torchport.lint.values import is_constant

OWN_IS_CUDA = re.compile(r"\.is_cuda *=[^=]|def is_cuda")
_COUNTS = {">0": True, ">=1": True, "!=0": True, "==0": False, "<1": False, "<=0": False}  # whether there is a GPU


def widen(rewrite: Rewrite, check: Check) -> None:
    module, node = rewrite.module, check.node
    off_host = f"({rewrite.quoted('cpu')}, {rewrite.quoted('meta')})"
    if check.kind is Kind.AVAILABLE:
        _widen_availability(rewrite, node)
    elif check.kind is Kind.TENSOR:
        if module.mentions(OWN_IS_CUDA):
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


def _widen_availability(rewrite: Rewrite, node: Any) -> None:
    module = rewrite.module
    truth, user = True, module.parent(node)
    if module.callee(node).endswith("device_count") and isinstance(user, ast.Compare | ast.Assign | ast.AnnAssign):
        if (comparison := module.code(user).removeprefix(module.code(node)).replace(" ", "")) not in _COUNTS:
            raise CannotFix("it counts CUDA's GPUs")
        node, truth = user, _COUNTS[comparison]
    parent = module.parent(node)
    if isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not):
        node, truth = parent, not truth
    elif isinstance(parent, ast.IfExp) and is_constant(parent.body, True) and is_constant(parent.orelse, False):
        node = parent
    test = rewrite.has_gpu(truth)
    is_loose = truth and " or " in test and isinstance(module.parent(node), ast.BoolOp)
    rewrite.replace(node, f"({test})" if is_loose or binds_tightly(module, node) else test)
