"""NCCL is built only with CUDA."""

import ast
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.module import Module, last_name
from torchport.lint.names import names_of, passed_on
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import keyword, string, targets

_MAKES_A_GROUP = {"init_process_group", "new_group", "init_distributed"}


@rule("TP012", "fixed-nccl", ("nccl", "NCCL"), ast.Constant | ast.Attribute)
def check(module: Module, node: Any, _config: object) -> Iterator[Site]:
    """The distributed backend is always NCCL."""
    is_nccl = (string(node) or "").lower() == "nccl" or module.dotted(node) == "torch.distributed.Backend.NCCL"
    if is_nccl and _is_backend(module, node):
        yield Site(node, 'NCCL exists only with CUDA. Choose "gloo" elsewhere.', partial(_fix, node))


def _is_backend(module: Module, node: ast.expr) -> bool:
    value, _ = passed_on(module, node)
    parent = module.parent(value)
    if isinstance(parent, ast.Call) and last_name(parent.func) == "init_process_group":
        return parent.args[:1] == [value]
    if isinstance(parent, ast.keyword) and parent.arg != "default":
        return (
            "backend" in (parent.arg or "")
            and last_name(getattr(module.parent(parent), "func", None)) in _MAKES_A_GROUP
        )
    if not any("backend" in name.lower() for name in names_of(module, node)):
        return False
    if value is not node and not isinstance(value, ast.Call):
        return False  # one of several backends
    if value is not node or isinstance(parent, ast.keyword | ast.arguments):
        return True
    if not any(targets(parent)):
        return isinstance(parent, ast.Dict | ast.Assign) and "init_process_group" in module.text
    is_field = isinstance(module.parent(parent), ast.ClassDef)
    variable = getattr(parent, "target", None) or parent.targets[0]
    return is_field or ("init_process_group" in module.text and len(module.definitions(variable)) == 1)


def _fix(node: ast.expr, rewrite: Rewrite) -> None:
    call = rewrite.module.enclosing(node, ast.Call)
    if call and keyword(call, "device_id"):
        raise CannotFix("gloo does not bind to a `device_id`")
    rewrite.surround(node, "", f" if {rewrite.torch}.cuda.device_count() else {rewrite.quoted('gloo')}")
