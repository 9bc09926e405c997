"""Checks for CUDA that have a shorter portable form than a test for any GPU."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from torchport.lint.availability import asks_only_for_cuda
from torchport.lint.checks import Kind
from torchport.lint.engine import Hit
from torchport.lint.fixing.draft import Change, Draft
from torchport.lint.fixing.program import Program
from torchport.lint.guards import Guard
from torchport.lint.layout import own_line_indent
from torchport.lint.module import Module, last_name, path_of
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.tensor_types import is_decided_alias
from torchport.lint.values import cuda_name, is_cpu, method, receiver, string, targets, unwrap_device
from torchport.lint.widen import OWN_IS_CUDA

_USUAL_CHOICE = re.compile(
    r"([\w.]+ = (?:torch\.device\()?)([\"']cuda(?::0)?[\"']) if torch\.cuda\.is_available\(\) else [\"']cpu[\"'](\)?)"
)
_TELLS_META_FROM_CPU = re.compile(r"\bmeta\b|autocast")
Steps = list[Callable[[], Change]]


def simple_form(program: Program, draft: Draft, guard: Guard) -> Steps:
    """The changes that port the guarded code and leave the check meaning CUDA. Empty if there are none."""
    module, owner = draft.module, guard.owner
    if not isinstance(owner, ast.If | ast.IfExp):
        return []
    hits = [hit for hit in draft.hits if any(own.owner is owner for own in hit.guards)]
    placements = [hit for hit in hits if hit.code in ("TP001", "TP006")]
    if not placements:
        return _wait_for_mps_too(program, draft, guard, hits)
    if any(len(hit.guards) > 1 or not hit.is_wanted for hit in placements):
        return []
    first, fixes = placements[0].site.node, [partial(program.fix, draft, hit) for hit in placements]
    if len(placements) == 1 and placements[0].code == "TP006":
        return fixes if is_decided_alias(module, module.statement(first)) else []  # type: ignore[return-value]
    if _names_a_tensors_device(module, guard):
        return [partial(program.rewrite, draft, owner, partial(_ask_the_tensor, owner))]
    if not asks_only_for_cuda(module, owner.test):
        return []
    is_choice = any(hit.code == "TP002" and hit.site.node is first and hit.is_wanted for hit in draft.hits)
    if is_choice and len(placements) == 1 and cuda_name(first) and (cpu := _fallback(module, guard, first)):
        return [partial(program.rewrite, draft, cpu, partial(_offer_mps, cpu))]
    if isinstance(owner, ast.If) and _only_places(module, owner, hits):
        return [partial(program.rewrite, draft, owner, partial(_unwrap, owner)), *fixes]
    return []


def _names_a_tensors_device(module: Module, guard: Guard) -> bool:
    """`"cuda" if x.is_cuda else "cpu"`."""
    choice = guard.owner
    if not isinstance(choice, ast.IfExp) or (string(choice.body), string(choice.orelse)) != ("cuda", "cpu"):
        return False
    is_asked = guard.checks[0].node is choice.test and guard.checks[0].kind is Kind.TENSOR
    return is_asked and bool(path_of(choice.test)) and not module.mentions(OWN_IS_CUDA)


def _ask_the_tensor(choice: Any, rewrite: Rewrite) -> None:
    kind = f"{path_of(choice.test.value)}.device.type"
    if rewrite.surroundings.mentions(_TELLS_META_FROM_CPU):
        mps = rewrite.module.code(choice.orelse).replace("cpu", "mps")
        rewrite.surround(choice.orelse, f"{mps} if {kind} == {mps} else ", "")
    else:
        rewrite.replace(choice, kind)


def _fallback(module: Module, guard: Guard, name: Any) -> ast.expr | None:
    """The "cpu" that a choice falls back to, unless tensors are also moved on one side only."""
    owner, statement = guard.owner, module.statement(name)
    if isinstance(owner, ast.IfExp):
        return unwrap_device(module, owner.orelse) if is_cpu(module, owner.orelse) else None
    if any(method(node) in ("to", "cpu") for node in module.walk(owner)):
        return None
    block, index = module.position(owner)
    if isinstance(statement, ast.Return):
        others = [other for other in owner.orelse or block[index + 1 : index + 2] if isinstance(other, ast.Return)]
    else:
        others = [other for other in owner.orelse or block[:index][-1:] if targets(other) == targets(statement)]
    for other in others:
        module.own_nodes(other)
    return unwrap_device(module, others[0].value) if len(others) == 1 and is_cpu(module, others[0].value) else None  # type: ignore[attr-defined]


def _offer_mps(cpu: ast.expr, rewrite: Rewrite) -> None:
    spelling = rewrite.spelling._replace(quote=rewrite.module.code(cpu)[-1])
    module, statement = rewrite.module, rewrite.module.statement(cpu)
    usual = _USUAL_CHOICE.fullmatch(ast.unparse(statement).replace("'", spelling.quote))
    if spelling.is_before_mps and usual and (margin := own_line_indent(module, statement)) is not None:
        # One line would be too long.
        rewrite.replace(statement, spelling.branches(*usual.groups()).replace("\n", f"\n{margin}"))
    else:
        rewrite.replace(cpu, spelling.without_cuda)


def _only_places(module: Module, branch: ast.If, hits: list[Hit]) -> bool:
    calls = [hit.site.node for hit in hits]
    if branch.orelse or not module.code(branch).startswith("if") or any(method(call) != "cuda" for call in calls):
        return False
    lines = range(branch.lineno + 1, branch.lineno + 1 + len(branch.body))
    is_compact = [(statement.lineno, statement.end_lineno) for statement in branch.body] == [(n, n) for n in lines]
    is_plain = is_compact and "#" not in module.source.line(branch.lineno)
    return is_plain and all(_moves_in_place(module, statement) for statement in branch.body)


def _moves_in_place(module: Module, statement: Any) -> bool:
    """`net.cuda()`, `x = x.cuda()` or `x, y = x.cuda(), y.cuda()`."""
    if not isinstance(statement, ast.Expr | ast.Assign):
        return False
    calls = getattr(statement.value, "elts", [statement.value])
    if any(method(call) != "cuda" or isinstance(receiver(call), ast.Call) for call in calls):
        return False
    stored = [part for target in getattr(statement, "targets", ()) for part in getattr(target, "elts", [target])]
    return not stored or list(map(module.code, stored)) == [module.code(receiver(call)) for call in calls]


def _unwrap(branch: ast.If, rewrite: Rewrite) -> None:
    """Without a GPU, the moves under the check go to the CPU, and so do nothing."""
    module, starts = rewrite.module, rewrite.module.source.line_starts
    rewrite.replace_span(starts[branch.lineno - 1], starts[branch.lineno], "")
    for statement in branch.body:
        rewrite.replace_span(starts[statement.lineno - 1] + branch.col_offset, module.span(statement)[0], "")


def _wait_for_mps_too(program: Program, draft: Draft, guard: Guard, hits: list[Hit]) -> Steps:
    module, branch = draft.module, guard.owner
    if not isinstance(branch, ast.If) or branch.orelse or guard.region is not branch.body:
        return []
    if not any(hit.code == "TP008" for hit in hits) or any(method(n) in ("to", "cpu") for n in module.walk(branch)):
        return []
    # What the block records, such as the time, must be recorded on mps as well.
    if any(isinstance(statement, ast.Assign | ast.AugAssign) for statement in branch.body) and len(hits) == 1:
        return []
    is_one_check = guard.checks[0].node is branch.test and guard.checks[0].kind in (Kind.NAME, Kind.TENSOR)
    if not (is_one_check or asks_only_for_cuda(module, branch.test)):
        return []
    return [partial(program.rewrite, draft, branch, partial(_add_mps_branch, branch))]


def _add_mps_branch(branch: Any, rewrite: Rewrite) -> None:
    module, spelling, test = rewrite.module, rewrite.spelling, ""
    if (indent := own_line_indent(module, branch)) is None:
        raise CannotFix("it does not start on a line of its own")
    if last_name(branch.test) == "is_cuda":
        test = f"{module.code(branch.test.value)}.device.type == {spelling.quoted('mps')}"
    elif isinstance(branch.test, ast.Compare) and string(branch.test.comparators[0]) == "cuda":
        test = f"{module.code(branch.test.left)} == {spelling.quoted('mps')}"
    step = (own_line_indent(module, branch.body[0]) or "").removeprefix(indent) or spelling.indent
    rewrite.append_lines(branch, spelling._replace(indent=step).or_wait_for_mps(indent, test))
