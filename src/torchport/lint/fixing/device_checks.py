"""Moving a program's "if CUDA" checks to "if there is a GPU", all of them or none.

A program that picks `device` in one place and calls `model.cuda()` under a check in another works on a Mac's CPU. If
only the first became mps, it would stop with mixed devices. So guarded placements, which are no findings, change too.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torchport.lint.availability import asks_for_any_gpu
from torchport.lint.checks import CUDA_WORD, FLAG_NAME, Check, Kind, checks_in
from torchport.lint.fixing.draft import MPS_GAPS, Change, Draft
from torchport.lint.fixing.program import Program
from torchport.lint.fixing.simple_checks import simple_form
from torchport.lint.guards import Guard, guards_of, knows_mps
from torchport.lint.module import Module, last_name, parameters
from torchport.lint.nearby_tensor import tensor_of
from torchport.lint.rewrite import CannotFix, Rewrite, binds_tightly
from torchport.lint.rule import Fix
from torchport.lint.rules.cuda_flag import WORDS
from torchport.lint.tensor_types import alias_uses
from torchport.lint.values import destination, is_constant, method, option_name, targets
from torchport.lint.widen import widen

_PLACEMENTS = ("TP001", "TP006")
_ASKS_THE_MACHINE = (Kind.AVAILABLE, Kind.TENSOR, Kind.NAME)


def device_check_changes(program: Program) -> list[Change]:
    changes: list[Change] = []
    device_checks: dict[Draft, list[Guard]] = {}
    for draft in filter(_mentions_a_gpu, program.drafts):
        device_checks[draft] = []
        for guard in _device_checks(draft):
            if simple := simple_form(program, draft, guard):
                changes += (_or_say_where(draft, guard.owner, make) for make in simple)
            else:
                device_checks[draft].append(guard)
    checks = {
        draft: dict.fromkeys(check for g in found for check in g.checks) for draft, found in device_checks.items()
    }
    has_flags = any(check.kind is Kind.FLAG for found in checks.values() for check in found)
    fed = list(_flag_sources(program)) if has_flags else []
    for draft, check in fed:
        checks[draft][check] = None
    widened_names = _names_of_widened(checks)
    for draft, found in device_checks.items():
        changes += _regions(program, draft, found)
        for check in checks[draft]:
            if check.kind in _ASKS_THE_MACHINE:
                changes.append(_rewrite(program, draft, check.node, partial(widen, check=check)))
        kept = {check.node for check in checks[draft]} | _removed_names(draft, changes, widened_names)
        changes += _other_uses(program, draft, kept, widened_names, flags_were_fed=bool(fed))
    return changes


def _removed_names(draft: Draft, changes: list[Change], names: set[str]) -> set[Any]:
    """The uses of these variables that go with a deleted line."""
    gone = [edit for own, edits in changes if own is draft for edit in edits if not edit.text]
    uses = (node for node in draft.module.nodes_with(names) if last_name(node) in names)
    return {use for use in uses if any(edit.start <= draft.module.span(use)[0] < edit.end for edit in gone)}


def _mentions_a_gpu(draft: Draft) -> bool:
    return any(word in draft.source.text for word in WORDS)


def cpu_choices(program: Program) -> Iterator[tuple[Draft, Any]]:
    """The checks that keep tensors on the CPU for want of CUDA."""
    for draft in filter(_mentions_a_gpu, program.drafts):
        for node, _ in _moves(draft):
            guards = guards_of(draft.module, node)
            if not any(guard.has(Kind.SPECIAL) for guard in guards) and not knows_mps(draft.module, node):
                yield from ((draft, guard.owner) for guard in guards if guard.has(Kind.AVAILABLE))
    if program.all_findings("TP003"):
        yield from ((draft, check.node) for draft, check in _flag_sources(program))


def _rewrite(program: Program, draft: Draft, node: Any, change: Fix) -> Change:
    return _or_say_where(draft, node, partial(program.rewrite, draft, node, change))


def _or_say_where(draft: Draft, node: Any, make: Callable[[], Change]) -> Change:
    try:
        return make()
    except CannotFix as reason:
        raise CannotFix(f"{draft.where(node)} would have to change with it, but {reason}") from None


def _key(guard: Guard) -> tuple[Any, ...]:
    return guard.owner, guard.checks[0], *guard.region[:1]


def _device_checks(draft: Draft) -> list[Guard]:
    """The guards that decide where tensors go."""
    module, found = draft.module, {}
    for node, is_placement in _moves(draft):
        guards = guards_of(module, node)
        if not guards or any(guard.has(Kind.SPECIAL) for guard in guards) or knows_mps(module, node):
            continue
        if any(guard.has(Kind.OPAQUE) for guard in guards):
            if is_placement:
                raise CannotFix(f"the CUDA check above {draft.where(node)} has no portable form")
        elif is_placement or _is_for_any_gpu(node, guards):
            found.update({_key(guard): guard for guard in guards})
    for hit in draft.hits:  # timings would be quietly wrong if only CUDA were waited for
        if hit.code == "TP008" and hit.is_wanted and len(hit.guards) == 1:
            guard, statement = hit.guards[0], module.statement(hit.site.node)
            if (
                statement in guard.region
                and not guard.has(Kind.OPAQUE, Kind.SPECIAL)
                and not _waits_for_mps(module, statement)
            ):
                found.setdefault(_key(guard), guard)
    return list(found.values())


def _is_for_any_gpu(move: Any, guards: list[Guard]) -> bool:
    """Under `x.is_cuda`, a `.to()` may suit CUDA alone, and a `.cpu()` is TP004's."""
    if method(move) == "cpu" and any(c.kind is Kind.NAME and tensor_of(c) is None for c in guards[0].checks):
        return True
    return not any(guard.has(Kind.TENSOR, Kind.NAME) for guard in guards)


def _waits_for_mps(module: Module, statement: ast.stmt) -> bool:
    return bool(re.search(r"(mps|accelerator)\.synchronize", module.code(module.parent(statement))))


def _moves(draft: Draft) -> Iterator[tuple[Any, bool]]:
    yield from ((hit.site.node, True) for hit in draft.hits if hit.code in _PLACEMENTS)
    for hit in (hit for hit in draft.hits if hit.code == "TP006"):
        yield from ((use, False) for use in alias_uses(draft.module, hit.site.node))
    for node in draft.module.nodes_with([".to(", ".cpu(", "_pick_device"]):
        is_move = method(node) == "cpu" or (method(node) == "to" and destination(draft.module, node))
        if is_move or (isinstance(node, ast.Call) and last_name(node.func).startswith("_pick_device")):
            yield node, False


def _regions(program: Program, draft: Draft, device_checks: list[Guard]) -> Iterator[Change]:
    """Fix everything that will now run on mps."""
    module = draft.module

    keys = set(map(_key, device_checks))

    def is_exposed(guards: list[Guard]) -> bool:
        return bool(guards) and keys.issuperset(map(_key, guards))

    for hit in draft.hits:
        node = hit.site.node
        if hit.code == "TP002" and not hit.is_wanted:
            raise CannotFix(f"the choice at {draft.where(node)} is silenced, and all must change together")
        # Mixed precision for CUDA is harmless meanwhile, and becomes a finding of the next round.
        if hit.code in ("TP002", "TP003", "TP004", "TP007", "TP021", "TP024") or not is_exposed(hit.guards):
            continue
        if hit.code in MPS_GAPS and not hit.is_wanted:
            continue
        try:
            yield program.fix(draft, hit)
        except CannotFix as reason:
            detail = f" ({reason})" if str(reason) else ""
            raise CannotFix(f"{draft.where(node)} would then run without CUDA, and needs it{detail}") from None
    for node in (node for guard in device_checks for part in guard.region for node in module.walk(part)):
        if _may_need_cuda(module, node) and is_exposed(guards_of(module, node)):
            raise CannotFix(f"{draft.where(node)} would then run without CUDA, and may need it")


def _may_need_cuda(module: Module, node: Any) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return True
    if not isinstance(node, ast.Call) or method(node) == "cuda" or module.callee(node).startswith("torch."):
        return False
    name = module.callee(node) or last_name(node.func)
    return name == "pin_memory" or name.startswith(("apex", "cupy")) or bool(CUDA_WORD.search(name))


def consumer(module: Module, node: Any) -> tuple[Any, Any]:
    """The whole condition that `node` is part of, and what uses it."""
    for child, parent in module.lineage(node):
        is_cast = isinstance(parent, ast.Call) and last_name(parent.func) == "bool"
        is_spelled_out = isinstance(parent, ast.IfExp) and is_constant(parent.body, True, False)
        if not (isinstance(parent, ast.BoolOp | ast.UnaryOp | ast.Compare) or is_cast or is_spelled_out):
            return child, parent
    return node, None


def _sets_a_flag(program: Program, draft: Draft, node: Any) -> bool:
    """Whether the value becomes one of the program's own flags."""
    module = draft.module
    value, user = consumer(module, node)
    if isinstance(user, ast.keyword):
        call = module.parent(user)
        name = option_name(call) if user.arg == "default" else user.arg if program.calls_itself(draft, call) else ""
        names = [name or ""]
    elif isinstance(user, ast.arguments):
        names = [parameter.arg for parameter, default in parameters(module.parent(user)) if default is value]
    elif isinstance(user, ast.Call):
        return program.calls_itself(draft, user) and _has_flag_parameter(program, user)
    else:
        names = [name.rpartition(".")[2] for name in targets(user)]
    return any(map(FLAG_NAME.fullmatch, names))


def _has_flag_parameter(program: Program, call: ast.Call) -> bool:
    nodes = (node for _, found in program.definitions(last_name(call.func)) for node in ast.walk(found))
    return any(isinstance(node, ast.arg) and FLAG_NAME.fullmatch(node.arg) for node in nodes)


def _flag_sources(program: Program) -> Iterator[tuple[Draft, Check]]:
    for draft, node in program.nodes_with(["is_available"]):
        module = draft.module
        is_narrow = module.callee(node) == "torch.cuda.is_available" and not asks_for_any_gpu(
            module, module.parent(node)
        )
        if is_narrow and _sets_a_flag(program, draft, node):
            yield draft, Check(node, Kind.AVAILABLE)


def _names_of_widened(checks: dict[Draft, dict[Check, None]]) -> set[str]:
    """The variables that will be true on any GPU."""
    names: set[str] = set()
    for draft, found in checks.items():
        for check in found:
            if check.kind in _ASKS_THE_MACHINE:
                names.update(name.rpartition(".")[2] for name in targets(consumer(draft.module, check.node)[1]))
            if check.kind is Kind.VARIABLE:
                sources = checks_in(draft.module, check.node, True)
                names.update(last_name(check.node) for source in sources if source.kind in _ASKS_THE_MACHINE)
    return names


def _other_uses(
    program: Program, draft: Draft, kept: set[Any], widened_names: set[str], *, flags_were_fed: bool
) -> Iterator[Change]:
    """Where a flag decides anything but placement, it goes on meaning CUDA."""
    module = draft.module
    guarding = {
        check.node for hit in draft.hits for guard in hit.guards for check in guard.checks[:1] if hit.code != "TP003"
    }
    for node in module.nodes_with([*WORDS, *widened_names]):
        if not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load) or node in kept:
            continue
        name, (condition, user) = last_name(node), consumer(module, node)
        if (
            getattr(user, "func", None) is node
            or isinstance(user, ast.Attribute)
            or module.dotted(node) == "torch.cuda"
        ):
            continue
        is_flag, is_test = FLAG_NAME.fullmatch(name), condition is getattr(user, "test", None)
        will_widen = name in widened_names or (flags_were_fed and is_flag and (is_test or "cuda" in name.lower()))
        if not (will_widen or (is_flag and node in guarding)) or not (own := checks_in(module, node, True)):
            continue
        if own[0].kind is Kind.TENSOR or _sets_a_flag(program, draft, node) or _is_only_shown(module, node):
            continue
        if _only_seeds_cuda(module, user):
            continue
        around = checks_in(module, condition, True) + checks_in(module, condition, False)
        around += [check for guard in guards_of(module, node) for check in guard.checks]
        if not any(check.kind in (Kind.AVAILABLE, Kind.SPECIAL) and check.node not in kept for check in around):
            yield _rewrite(program, draft, node, partial(_narrow, node))


def _only_seeds_cuda(module: Module, branch: Any) -> bool:
    """Without CUDA that does nothing, so it needs no check."""
    if not isinstance(branch, ast.If) or branch.orelse:
        return False
    calls = (statement.value if isinstance(statement, ast.Expr) else statement for statement in branch.body)
    return all(module.callee(call).startswith("torch.cuda.manual_seed") for call in calls)


def _is_only_shown(module: Module, node: ast.AST) -> bool:
    call = module.enclosing(node, ast.Call)
    is_printed = call is not None and last_name(call.func) in ("print", "format", "info", "debug")
    return is_printed or module.enclosing(node, ast.JoinedStr) is not None


def _narrow(node: ast.expr, rewrite: Rewrite) -> None:
    brackets = binds_tightly(rewrite.module, node)
    rewrite.surround(node, f"{'(' * brackets}{rewrite.torch}.cuda.is_available() and ", ")" * brackets)
