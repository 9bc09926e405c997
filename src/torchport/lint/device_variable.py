"""A script that uses CUDA at its top level gets a `device` variable there, as its author would write it."""

from __future__ import annotations

import ast
from typing import Any

from torchport.lint.layout import is_apart, own_line_indent
from torchport.lint.module import Function, Module, imported_names, path_of
from torchport.lint.values import method

_DEFINITION = Function | ast.ClassDef


def is_defined(module: Module, text: str) -> bool:
    """Whether an earlier fix wrote `text`, and nothing else sets `device`."""
    bindings = module.bindings("device", module.tree.body[0])
    tops = {next(child for child, parent in module.lineage(b) if parent is module.tree) for b in bindings}
    return len(tops) == 1 and module.code(tops.pop()).split() == text.split()


def first_use(module: Module) -> ast.stmt | None:
    """The statement before which `device` can be set. CUDA starts there anyway, so a fork is no worse off."""
    if "first use" not in module.memo:
        module.memo["first use"] = None if _has_the_name(module) else _first_use(module)
    return module.memo["first use"]


def _has_the_name(module: Module) -> bool:
    names = (
        getattr(node, "arg", "") if isinstance(node, ast.arg) else getattr(node, "name", path_of(node))
        for node in module.nodes_with(["device"])
    )
    return "device" in module.aliases or "device" in names


def _first_use(module: Module) -> ast.stmt | None:
    has_torch, definitions, calls_one = False, {}, False
    for statement in module.tree.body:
        if is_apart(module, statement):
            continue
        if isinstance(statement, ast.Import):
            has_torch = has_torch or any(target == "torch" for _, target in imported_names(statement))
        elif isinstance(statement, _DEFINITION):
            definitions[statement.name] = statement
        elif _always_asks_for_cuda(module, statement):
            stars = (other for other in module.imports if other.names[0].name == "*")
            is_needed_earlier = calls_one and any("cuda" in module.code(other) for other in definitions.values())
            is_free = not is_needed_earlier and all(other.lineno < statement.lineno for other in stars)
            return statement if has_torch and is_free and own_line_indent(module, statement) == "" else None
        else:
            calls_one = calls_one or any(path_of(node) in definitions for node in ast.walk(statement))
    return None


def _always_asks_for_cuda(module: Module, statement: Any) -> bool:
    if hasattr(statement, "body") and not isinstance(statement, ast.If):
        return False
    for node in module.own_nodes(statement):
        is_asked = method(node) == "cuda" or module.callee(node) == "torch.cuda.is_available"
        if is_asked and not any(_is_optional(child, parent) for child, parent in module.lineage(node)):
            return True
    return False


def _is_optional(child: ast.AST, parent: ast.AST) -> bool:
    if isinstance(parent, ast.IfExp):
        return child is not parent.test
    return isinstance(parent, ast.Lambda) or (isinstance(parent, ast.BoolOp) and child is not parent.values[0])
