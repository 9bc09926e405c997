"""Whether a program may be running on a Mac's CPU today. Sending it to mps could then break it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from torchport.lint.checks import Kind, checks_in
from torchport.lint.engine import Hit
from torchport.lint.fixing.device_checks import cpu_choices
from torchport.lint.fixing.draft import Draft
from torchport.lint.fixing.groups import starts, with_imports
from torchport.lint.fixing.program import Program
from torchport.lint.guards import knows_mps, leaves
from torchport.lint.module import Function, Module, last_name
from torchport.lint.values import is_cpu, method, string

_MAX_CALLS = 3  # deep, from a script's top level or from a `try`
_MAY_BE_SKIPPED = ast.IfExp | ast.BoolOp | ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Where = tuple[Draft, Any]


def live_starts(program: Program) -> list[Draft]:
    """The files that users start, except those that are sure to stop for want of CUDA."""
    return [start for start in starts(program.drafts) if not _is_sure_to_stop(start)]


def cpu_fallbacks(program: Program, live: list[Draft]) -> list[Where]:
    """The code that makes do with the CPU. The plain choices, TP002, come first."""
    reached = {draft for start in live for draft in with_imports(start)}
    chosen = [(draft, hit.site.node) for draft in program.drafts for hit in draft.hits if _is_a_choice(hit)]
    found = [*chosen, *cpu_choices(program), *_replaced_by_cpu(program), *_attempts(program)]
    return [(draft, node) for draft, node in dict.fromkeys(found) if draft in reached]


def _is_a_choice(hit: Hit) -> bool:
    return hit.code == "TP002" and not hit.guards


def _replaced_by_cpu(program: Program) -> Iterator[Where]:
    """`if "cuda" in name and not torch.cuda.is_available(): name = "cpu"`, and its kin."""
    for draft, branch in program.nodes_with(["cuda", "gpu", "CUDA", "GPU"]):
        module = draft.module
        if isinstance(branch, ast.If | ast.IfExp) and not knows_mps(module, branch):
            checks = (check for truth in (True, False) for check in checks_in(module, branch.test, truth))
            asks = "cuda.is_available" in module.code(branch.test) or any(c.kind is Kind.AVAILABLE for c in checks)
            sides = [*branch.body, *branch.orelse] if isinstance(branch, ast.If) else [branch.body, branch.orelse]
            values = [getattr(side, "value", None) if isinstance(side, ast.stmt) else side for side in sides]
            if asks and any(string(value) == "cpu" or (value and is_cpu(module, value)) for value in values):
                yield draft, branch


def _attempts(program: Program) -> Iterator[Where]:
    """A `try` whose handler carries on when a move to CUDA has failed."""
    placements = [(draft.module, hit.site.node) for draft, hit in program.all_findings("TP001", "TP006")]
    inside = {parent for module, node in placements for _, parent in module.lineage(node)}
    callers = {function.name for function in inside if isinstance(function, Function)} - {"__init__", "main"}
    for _ in range(_MAX_CALLS):
        for draft, call in program.nodes_with(list(callers)):
            if isinstance(call, ast.Call) and last_name(call.func) in callers:
                inside.update(parent for _, parent in draft.module.lineage(call))
        callers = {function.name for function in inside if isinstance(function, Function)} - {"__init__", "main"}
    for draft, node in program.nodes_with(["try"] if inside else []):
        if isinstance(node, ast.Try) and not inside.isdisjoint(node.body) and any(map(_carries_on, node.handlers)):
            yield draft, node


def _carries_on(handler: ast.ExceptHandler) -> bool:
    names = ast.unparse(handler.type) if handler.type else "Exception"
    catches = any(word in names for word in ("Exception", "RuntimeError", "AssertionError"))
    return catches and not isinstance(handler.body[-1], ast.Raise)


def _is_sure_to_stop(start: Draft) -> bool:
    loaded = [start]
    for draft in loaded:
        loaded += (other for other in _imported_at_once(draft) if other not in loaded)
    return any(_stops(draft, is_main=draft is start) for draft in loaded)


def _imported_at_once(draft: Draft) -> list[Draft]:
    if not draft.imports:
        return []
    module = draft.module
    imports = (s for s in _surely_run(module, module.tree.body, 0, False) if isinstance(s, ast.Import | ast.ImportFrom))
    words = set(re.findall(r"\w+", " ".join(map(ast.unparse, imports))))
    return [other for other in draft.imports if PurePath(other.source.path.removesuffix("__init__.py")).stem in words]


def _stops(draft: Draft, *, is_main: bool) -> bool:
    stoppers = {draft.module.statement(hit.site.node) for hit in draft.findings() if _raises(draft.module, hit)}
    return bool(stoppers) and not stoppers.isdisjoint(
        _surely_run(draft.module, draft.module.tree.body, _MAX_CALLS, is_main)
    )


def _raises(module: Module, hit: Hit) -> bool:
    node, user = hit.site.node, module.parent(hit.site.node)
    if any(isinstance(parent, _MAY_BE_SKIPPED) for _, parent in module.lineage(node)):
        return False
    if hit.code == "TP001":
        call = module.parent(user) if isinstance(user, ast.keyword) else user
        is_made_there = isinstance(user, ast.keyword) and module.callee(call).count(".") == 1 and user.arg == "device"
        return (
            method(node) == "cuda"
            or method(call) == "to"
            or (is_made_there and module.callee(call).startswith("torch."))
        )
    if hit.code == "TP017":  # a quiet exit counts as working
        return isinstance(node, ast.Assert) or isinstance(node.body[-1], ast.Raise)
    return hit.code in ("TP008", "TP009", "TP018") or (hit.code == "TP006" and isinstance(user, ast.Call))


def _surely_run(module: Module, block: list[Any], calls: int, is_main: bool) -> Iterator[ast.stmt]:
    for statement in block:
        if isinstance(statement, Function | ast.ClassDef):
            continue
        yield statement
        if isinstance(statement, ast.With) or (is_main and _is_main_block(module, statement)):
            yield from _surely_run(module, statement.body, calls, is_main)
        elif calls and isinstance(statement, ast.Expr | ast.Assign) and isinstance(statement.value, ast.Call):
            module.own_nodes(statement)
            definitions = module.definitions(statement.value.func)
            if len(definitions) == 1 and isinstance(function := definitions[0], ast.FunctionDef):
                is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
                yield from _surely_run(module, [] if is_generator else function.body, calls - 1, is_main)
        if any(
            isinstance(node, ast.stmt) and not isinstance(node, ast.Raise | ast.Break | ast.Continue) and leaves([node])
            for node in ast.walk(statement)
        ):
            return


def _is_main_block(module: Module, statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and module.code(statement.test).replace("'", '"') == '__name__ == "__main__"'
