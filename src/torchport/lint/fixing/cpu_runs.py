"""Whether a program may be running on a Mac's CPU today. Sending it to mps could then break it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.availability import asks_only_for_cuda
from torchport.lint.checks import Kind, checks_in
from torchport.lint.engine import Hit
from torchport.lint.fixing.device_checks import cpu_choices
from torchport.lint.fixing.draft import Draft
from torchport.lint.fixing.groups import imported_by, starts, with_imports
from torchport.lint.fixing.program import Program
from torchport.lint.fixing.sure_to_stop import is_sure_to_stop, suppresses
from torchport.lint.guards import guards_of, knows_mps
from torchport.lint.module import Function, Module, last_name
from torchport.lint.values import cuda_name, destination, is_constant, string, targets

_MAX_CALLS = 3  # deep, from a `try`
_ABOUT_A_VALUE = {"startswith", "endswith", "lower", "len", "str", "int", "isinstance"}
_MAY_DO_WITHOUT = re.compile(r"is_available|device_count|\bexcept\b(?! *(Import|Keyboard|Stop))|suppress\(")
Where = tuple[Draft, Any]


def live_starts(program: Program) -> list[Draft]:
    """The files that users start, except those that are sure to stop for want of CUDA."""
    return [start for start in starts(program.drafts) if not is_sure_to_stop(start)]


def cpu_fallbacks(program: Program, live: list[Draft]) -> list[Where]:
    """The code that makes do with the CPU. The plain choices, TP002, come first."""
    reached = {draft for start in live for draft in with_imports(start)}
    chosen = [(draft, hit.site.node) for draft in program.drafts for hit in draft.hits if _is_a_choice(hit)]
    if not any(_MAY_DO_WITHOUT.search(draft.source.text) for draft in reached):
        chosen = [(draft, node) for draft, node in chosen if not _is_the_users_wish(draft.module, node)]
    found = [*chosen, *cpu_choices(program), *_replaced_by_cpu(program), *_attempts(program)]
    return [(draft, node) for draft, node in dict.fromkeys(found) if draft in reached]


def lasting_fallbacks(program: Program, fallbacks: list[Where]) -> Iterator[str]:
    """`name if torch.cuda.is_available() else "cpu"` overrules mps too. Widened, it would fail on a named "cuda"."""
    if program.all_findings("TP002"):
        return
    for draft, branch in fallbacks:
        if not isinstance(branch, ast.If | ast.IfExp) or (draft, branch) in cpu_choices(program):
            continue
        module, test = draft.module, branch.test
        statements = [module.statement(branch)] if isinstance(branch, ast.IfExp) else [*branch.body, *branch.orelse]
        sets_a_device = any(isinstance(s, ast.Return) or "dev" in " ".join(targets(s)).lower() for s in statements)
        if sets_a_device and asks_only_for_cuda(module, test.operand if isinstance(test, ast.UnaryOp) else test):
            yield f"{draft.where(branch)} takes the CPU without CUDA, whichever device is named"


def _is_a_choice(hit: Hit) -> bool:
    return hit.code == "TP002" and not hit.guards


def _is_the_users_wish(module: Module, name: Any) -> bool:
    """`"cuda" if args.cuda else "cpu"` is no fallback: it raises on a Mac, unless the user asks for the CPU."""
    kinds = {check.kind for guard in guards_of(module, name) for check in guard.checks}
    return bool(cuda_name(name)) and kinds - {Kind.VARIABLE} == {Kind.FLAG}


def _replaced_by_cpu(program: Program) -> Iterator[Where]:
    """`if "cuda" in name and not torch.cuda.is_available(): name = "cpu"`, and its kin."""
    for draft, node in program.nodes_with(["cpu", "None"] if program.all_findings("TP001", "TP006") else []):
        module = draft.module
        is_none = is_constant(node, None) and any("dev" in name.lower() for name in targets(module.parent(node)))
        if not (is_none or string(node) == "cpu"):
            continue
        value = module.parent(node) if module.callee(module.parent(node)) == "torch.device" else node
        user = module.parent(value)
        branch = module.parent(user) if isinstance(user, ast.Assign | ast.AnnAssign | ast.Return) else user
        if isinstance(branch, ast.ExceptHandler):
            yield draft, module.parent(branch)
        elif (
            isinstance(branch, ast.If | ast.IfExp) and not knows_mps(module, node) and _asks_the_machine(module, branch)
        ):
            yield draft, branch


def _asks_the_machine(module: Module, branch: Any) -> bool:
    """Rather than the user's wish alone."""
    module.own_nodes(module.statement(branch))
    for part in ast.walk(branch.test):
        if isinstance(part, ast.Call) and last_name(part.func) not in _ABOUT_A_VALUE:
            return True
        checks = checks_in(module, part, True) if isinstance(part, ast.Name | ast.Attribute) else []
        if any(check.kind in (Kind.AVAILABLE, Kind.OPAQUE, Kind.SPECIAL) for check in checks):
            return True
    return False


def _attempts(program: Program) -> Iterator[Where]:
    """A `try` or `suppress` that carries on when a use of CUDA has failed."""
    hits = program.all_findings("TP001", "TP006", "TP008", "TP018")
    inside = {parent for draft, hit in hits for _, parent in draft.module.lineage(hit.site.node)}
    for draft, node in _placed_indirectly(program, hits):
        inside.update(parent for _, parent in draft.module.lineage(node))
        inside.add(node)
    for _ in range(_MAX_CALLS):
        callers = {part.name for part in inside if isinstance(part, Function | ast.ClassDef)} - {"__init__", "main"}
        for draft, call in program.nodes_with(list(callers)):
            if isinstance(call, ast.Call) and last_name(call.func) in callers:
                inside.update(parent for _, parent in draft.module.lineage(call))
    for draft, node in program.nodes_with(["try", "suppress"] if inside else []):
        carries_on = isinstance(node, ast.Try) and any(map(_carries_on, node.handlers))
        if (carries_on or suppresses(node)) and not inside.isdisjoint(node.body):
            yield draft, node


def _placed_indirectly(program: Program, hits: list[tuple[Draft, Hit]]) -> Iterator[Where]:
    """Moves to a variable that may name CUDA, and imports of a file that uses CUDA as it loads."""
    has_names = any(cuda_name(hit.site.node) for _, hit in hits)
    for draft, node in program.nodes_with([".to(", "device="] if has_names else []):
        is_tried = isinstance(node, ast.Call) and draft.module.enclosing(node, ast.Try)
        if is_tried and isinstance(destination(draft.module, node), ast.Name | ast.Attribute):
            yield draft, node
    for loaded in {draft for draft, hit in hits if draft.module.scope(hit.site.node) is draft.module.tree}:
        for draft in loaded.importers:
            yield from ((draft, line) for line in draft.module.imports if loaded in imported_by(draft, [line]))


def _carries_on(handler: ast.ExceptHandler) -> bool:
    names = ast.unparse(handler.type) if handler.type else "Exception"
    catches = re.search(r"Exception|(Runtime|Assertion|Type|Attribute)Error", names)
    return bool(catches) and not isinstance(handler.body[-1], ast.Raise)
