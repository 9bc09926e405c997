"""NCCL is built only with CUDA."""

import ast
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.module import Module, last_name, parameters
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import keyword, option_name, string, targets

_MAKES_A_GROUP = {"init_process_group", "new_group", "init_distributed"}


@rule("TP012", "fixed-nccl", ("nccl", "NCCL"), ast.Constant | ast.Attribute)
def check(module: Module, node: Any, _config: object) -> Iterator[Site]:
    """The distributed backend is always NCCL."""
    is_nccl = (string(node) or "").lower() == "nccl" or module.dotted(node) == "torch.distributed.Backend.NCCL"
    if is_nccl and _is_backend(module, node):
        yield Site(node, 'NCCL exists only with CUDA. Choose "gloo" elsewhere.', partial(_fix, node))


def _is_backend(module: Module, node: ast.expr) -> bool:
    parent = module.parent(node)
    if isinstance(parent, ast.Call):
        return last_name(parent.func) == "init_process_group" and parent.args[:1] == [node]
    if isinstance(parent, ast.keyword):
        call = module.parent(parent)
        if parent.arg == "default":
            return "backend" in option_name(call)
        return "backend" in (parent.arg or "") and last_name(getattr(call, "func", None)) in _MAKES_A_GROUP
    if isinstance(parent, ast.arguments):
        return any(default is node and "backend" in name.arg for name, default in parameters(module.parent(parent)))
    is_variable = any("backend" in name.lower() for name in targets(parent)) and "init_process_group" in module.text
    return is_variable and len(module.definitions(getattr(parent, "target", None) or parent.targets[0])) == 1


def _fix(node: ast.expr, rewrite: Rewrite) -> None:
    call = rewrite.module.enclosing(node, ast.Call)
    if call and keyword(call, "device_id"):
        raise CannotFix("gloo does not bind to a `device_id`")
    rewrite.surround(node, "", f" if {rewrite.torch}.cuda.device_count() else {rewrite.quoted('gloo')}")
