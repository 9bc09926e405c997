"""What a forked worker inherits, and a spawned one cannot be given."""

from __future__ import annotations

import ast
import re
from typing import Any

from torchport.lint.module import Function, Module, last_name, path_of
from torchport.lint.source import is_notebook
from torchport.lint.values import latest_binding, targets

_KEEPS_A_FUNCTION = re.compile(r"transform|loader|collate|_fn$|^(func|fn|target)$")
_HANDLES = ("h5py.File", "lmdb.open", "sqlite3.connect", "zipfile.ZipFile", "tarfile.open", "threading.Lock")
_RUN_IN_WORKERS = ("__getitem__", "__iter__", "__call__", "run")
_MAX_STEPS = 6


def is_under_main_guard(module: Module, node: ast.AST) -> bool:
    tests = (parent.test for _, parent in module.lineage(node) if isinstance(parent, ast.If))
    return any("__main__" in module.code(test) for test in tests)


def is_in_a_cell(module: Module, node: Any) -> bool:
    """A notebook has no file that a spawned worker could import."""
    return is_notebook(module.source.path) and module.source.magic_at(node.lineno) not in ("writefile", "python")


def obstacle(module: Module, node: Any, steps: int = _MAX_STEPS) -> str:
    """What in this value a spawned worker cannot get, as a noun phrase, else ""."""
    if not steps or node is None:
        return ""
    if isinstance(node, ast.Lambda):
        return f"the lambda on line {module.source.place(node.lineno).line}"
    if isinstance(node, ast.Name):
        binding = latest_binding(module, node)
        if isinstance(binding, Function | ast.ClassDef):
            return definition_obstacle(module, binding) or _in_attributes(module, binding, steps - 1)
        return obstacle(module, module.assigned(binding), steps - 1)
    parts: list[Any] = []
    if isinstance(node, ast.Attribute):
        parts = module.values(node)[-1:]
    elif isinstance(node, ast.List | ast.Tuple):
        parts = node.elts
    elif isinstance(node, ast.Call):
        parts = _kept_by(node)
    return next(filter(None, (obstacle(module, part, steps - isinstance(node, ast.Attribute)) for part in parts)), "")


def _kept_by(call: ast.Call) -> list[ast.expr]:
    """An object keeps its class and its arguments. It may only call a function that it is given."""
    name = last_name(call.func)
    if name == "partial":
        return [*call.args, *(entry.value for entry in call.keywords)]
    if not name[:1].isupper():
        return []
    positional = [node for node in call.args if name == "Lambda" or not isinstance(node, ast.Lambda)]
    named = [
        k.value for k in call.keywords if not isinstance(k.value, ast.Lambda) or _KEEPS_A_FUNCTION.search(k.arg or "")
    ]
    return [call.func, *positional, *named]


def definition_obstacle(module: Module, definition: Any) -> str:
    """Why a worker that imports the file anew cannot find or run this function or class."""
    if module.scope(definition) is not module.tree:
        return f"`{definition.name}`, which is defined inside a function"
    if is_in_a_cell(module, definition):
        return f"`{definition.name}`, which is defined in a notebook"
    if is_under_main_guard(module, definition):
        return f"`{definition.name}`, which is defined under the main guard"
    is_class = isinstance(definition, ast.ClassDef)
    called = [m for m in definition.body if getattr(m, "name", "") in _RUN_IN_WORKERS] if is_class else [definition]
    for node in (node for function in called for node in module.walk(function) if isinstance(node, ast.Name)):
        bindings = module.definitions(node)
        is_set_late = bindings and all(
            isinstance(binding, ast.stmt)
            and module.scope(binding) is module.tree
            and is_under_main_guard(module, binding)
            for binding in bindings
        )
        if is_set_late and node.id not in module.aliases and f"global {node.id}" not in module.text:
            return f"`{node.id}`, which is set under the main guard"
    return ""


def _in_attributes(module: Module, definition: Any, steps: int) -> str:
    """What a class's constructor always stores."""
    methods = {member.name: member for member in definition.body if isinstance(member, Function)}
    if "__init__" not in methods or not methods.keys().isdisjoint(("__getstate__", "__reduce__", "__reduce_ex__")):
        return ""
    list(module.walk(definition))  # so that its statements know their parents
    for statement in methods["__init__"].body:
        if any(name.startswith("self.") for name in targets(statement)):
            value = module.assigned(statement)
            if module.callee(value) in _HANDLES or path_of(getattr(value, "func", None)) == "open":
                return f"the handle in `{targets(statement)[0]}`"
            if found := obstacle(module, value, steps):
                return found
    return ""
