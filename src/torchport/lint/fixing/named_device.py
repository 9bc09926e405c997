"""Code that would call the helper again and again asks once, and keeps the answer in `device`."""

from __future__ import annotations

import ast
import re
from typing import Any

from torchport.lint.fixing.draft import Draft
from torchport.lint.layout import own_line_indent, start_with_comments
from torchport.lint.module import Module, path_of
from torchport.lint.rewrite import Rewrite, Surroundings
from torchport.lint.source import Edit, is_notebook
from torchport.lint.values import targets

_REACHES_NAMES_UNSEEN = re.compile(
    r"(?<!\.)\b((globals|locals|eval|exec)\(|vars\(\))|import \*|(global|nonlocal) .*\bdevice\b"
)
_MAY_SKIP = ast.Lambda | ast.comprehension | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def name_the_device(draft: Draft) -> None:
    module = draft.module
    if (
        is_notebook(draft.source.path)
        or draft.helper in draft.original.text
        or _REACHES_NAMES_UNSEEN.search(module.text)
    ):
        return
    if "VISIBLE_DEVICES" in module.text:  # the answer may change between two calls
        return
    nodes = module.nodes_with([draft.helper])
    calls = sorted((node for node in nodes if path_of(getattr(node, "func", None)) == draft.helper), key=module.span)
    calls = [call for call in calls if _is_steady(module, call)]
    while calls:
        first = calls.pop(0)
        # With one spelling a file, `device` means the same wherever it is set.
        same = [call for call in calls if module.code(call) == module.code(first)]
        if served := _ask_once(draft, first, same):
            calls = [call for call in same if call not in served]
    if draft.edits:
        draft.edits.sort()
        draft.apply()


def _is_steady(module: Module, call: ast.Call) -> bool:
    """It has no argument, or the `--device` of options that are parsed once."""
    if not call.args:
        return True
    owner, _, name = path_of(call.args[0]).partition(".")
    return name == "device" and len(module.bindings(owner, call)) == 1


def _ask_once(draft: Draft, first: ast.Call, later: list[ast.Call]) -> list[ast.Call]:
    """Returns the calls that `device` now stands for."""
    module = draft.module
    statement, scope = module.statement(first), module.scope(first)
    block, index = module.position(statement)
    margin = own_line_indent(module, statement)
    if margin is None or module.code(statement).startswith("elif") or not _is_always_made(module, first):
        return []
    if module.enclosing(first, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) not in (None, scope):
        return []
    after = set(block[index:])
    served = [first, *(call for call in later if any(part in after for _, part in module.lineage(call)))]
    if len(served) < 2 or len({_options(module, call) for call in served}) > 1:
        return []
    # The choice that `--unsafe` wrote further down moves up.
    own = next((call for call in served if call.args and _sets_device(module, call, after)), None)
    if not (_is_the_only_device(module, own, served) if own else _is_free(draft, scope)):
        return []
    if own is not first:
        rewrite = Rewrite(module, statement, Surroundings(draft.oldest, draft.helper, is_imported=False))
        if own and (_has_a_comment_above(module, module.parent(own)) or not rewrite.remove(module.parent(own))):
            return []
        start = start_with_comments(module, statement)
        draft.edits += [*rewrite.edits, Edit(start, start, f"{margin}device = {module.code(first)}\n")]
    draft.edits += (Edit(*module.span(call), "device") for call in served if call is not own)
    return served


def _is_always_made(module: Module, call: ast.Call) -> bool:
    """Whenever its statement runs. Asking sooner could start CUDA before a fork."""
    for child, parent in module.lineage(call):
        if isinstance(child, ast.stmt):
            return not isinstance(child, ast.Assert)
        is_branch = isinstance(parent, ast.IfExp) and child is not parent.test
        is_later_operand = isinstance(parent, ast.BoolOp) and child is not parent.values[0]
        if is_branch or is_later_operand or isinstance(parent, _MAY_SKIP | ast.ExceptHandler | ast.match_case):
            return False
    return False


def _options(module: Module, call: ast.Call) -> Any:
    return module.bindings(path_of(call.args[0]).partition(".")[0], call)[0] if call.args else None


def _sets_device(module: Module, call: ast.Call, statements: set[Any]) -> bool:
    return module.parent(call) in statements and targets(module.parent(call)) == ["device"]


def _has_a_comment_above(module: Module, statement: ast.stmt) -> bool:
    return start_with_comments(module, statement) < module.source.line_starts[statement.lineno - 1]


def _is_the_only_device(module: Module, own: ast.Call, served: list[ast.Call]) -> bool:
    return all(module.bindings("device", call) == [module.parent(own)] for call in served)


def _is_free(draft: Draft, scope: Any) -> bool:
    """Whether nothing in the scope, or in a file that imports it, could have the name `device`."""
    module = draft.module
    names = (getattr(node, field, "") for node in module.walk(scope) for field in ("id", "name", "asname"))
    parameters = (node.arg for node in module.walk(scope) if isinstance(node, ast.arg))
    return not (scope is module.tree and draft.importers) and "device" not in {*names, *parameters}
