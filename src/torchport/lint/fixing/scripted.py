"""The functions that TorchScript compiles. It cannot ask which devices the machine has."""

from __future__ import annotations

import ast
import re
from typing import Any

from torchport.lint.fixing.draft import Draft
from torchport.lint.fixing.groups import with_imports
from torchport.lint.module import Function, last_name
from torchport.lint.source import Edit

_SCRIPTS = re.compile(r"torch\.jit\.(script\w*|export|ScriptModule)")
_STAYS_PYTHON = ("ignore", "unused")
_SCRIPTABLE = re.compile(r"to|(?!self\.)\w+\.device(, ?)?")


def scripted_functions(drafts: list[Draft]) -> dict[ast.AST, str]:
    """Those that a file hands to TorchScript and those that they call, each with the place that scripts it."""
    scripted: dict[ast.AST, str] = {}
    for draft in drafts:
        if "jit" in draft.source.text or "to_torchscript" in draft.source.text:
            for node in draft.module.walk(draft.module.tree):
                if wanted := _handed_over(draft, node):
                    _add_with_callees(scripted, with_imports(draft), wanted, draft.where(node))
    return scripted


def is_scriptable(edits: list[Edit]) -> bool:
    """Only `.to(x.device)` is."""
    return all(_SCRIPTABLE.fullmatch(edit.text) for edit in edits)


def _handed_over(draft: Draft, node: Any) -> set[str]:
    module = draft.module
    if last_name(node) == "to_torchscript":
        return {"forward"}
    if not _SCRIPTS.fullmatch(module.dotted(node)):
        return set()
    user = module.parent(node)
    if isinstance(user, Function | ast.ClassDef):
        return {user.name}
    return {"forward", *(_real_name(draft, argument) for argument in getattr(user, "args", []))}


def _real_name(draft: Draft, node: Any) -> str:
    return draft.module.dotted(node).rpartition(".")[2] or last_name(node)


def _add_with_callees(scripted: dict[ast.AST, str], drafts: list[Draft], wanted: set[str], where: str) -> None:
    pending = list(wanted - {""})
    for name in pending:
        for draft in (draft for draft in drafts if name in draft.source.text):
            for definition in draft.module.statements_with([f"def {name}", f"class {name}"]):
                if getattr(definition, "name", "") != name or definition in scripted:
                    continue
                members = definition.body if isinstance(definition, ast.ClassDef) else [definition]
                for function in (member for member in members if _is_compiled(definition, member)):
                    scripted[function] = where
                    calls = (node for node in draft.module.walk(function) if isinstance(node, ast.Call))
                    pending += (new := {_real_name(draft, call.func) for call in calls} - wanted - {""})
                    wanted |= new


def _is_compiled(definition: Any, member: Any) -> bool:
    if not isinstance(member, Function) or any(last_name(d) in _STAYS_PYTHON for d in member.decorator_list):
        return False
    return member.name != "__init__" or not getattr(definition, "bases", ())  # a module is built in Python
