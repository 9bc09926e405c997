"""Working out the new content of each file."""

from __future__ import annotations

import ast
import contextlib
import os
from typing import NamedTuple

from torchport.lint.config import Configs
from torchport.lint.engine import Hit, Outcome, as_finding, read_sources, skipping, without_gc
from torchport.lint.fixing.device_checks import device_check_changes
from torchport.lint.fixing.draft import Change, Draft, accept
from torchport.lint.fixing.flag_options import option_changes
from torchport.lint.fixing.flag_parameters import ParameterConversion
from torchport.lint.fixing.groups import imported_modules, linked_groups
from torchport.lint.fixing.program import Program
from torchport.lint.rewrite import CannotFix
from torchport.lint.rules import CODES
from torchport.lint.source import Unreadable

_SPARE_ROUNDS = 20  # fixes that touch the same text take a round each; each flag gets further ones


class NewContent(NamedTuple):
    path: str
    before: bytes
    after: bytes


def plan(paths: list[str], *, unsafe: bool, to_write: bool = True) -> tuple[list[NewContent], Outcome]:
    """The files that change, and the findings that remain afterwards."""
    outcome, configs, imports = Outcome(), Configs(CODES), {}
    with without_gc():
        for source in read_sources(paths, configs, outcome):
            with skipping(source.path, outcome):
                draft = Draft(source, configs.for_file(source.path), is_locked=to_write and _is_locked(source.path))
                is_of_interest = draft.hits
                imports[draft] = imported_modules(draft.module)
                if not is_of_interest:
                    del draft.module  # trees are large, and this one is parsed again if it is needed
    outcome.files = len(imports)
    for group in linked_groups(imports):
        _fix_group(group, unsafe, outcome)
    for draft in imports:
        outcome.findings += [as_finding(draft.module, hit, draft.note_on(hit)) for hit in draft.findings()]
    changed = (draft for draft in imports if draft.source.data != draft.original.data)
    return [NewContent(draft.source.path, draft.original.data, draft.source.data) for draft in changed], outcome


def _is_locked(path: str) -> bool:
    is_writable = os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK)
    return not (is_writable and os.access(os.path.dirname(os.path.realpath(path)), os.W_OK))


def _fix_group(drafts: list[Draft], unsafe: bool, outcome: Outcome) -> None:
    culprit = drafts[0]
    try:
        for _ in range(_SPARE_ROUNDS + 3 * len(Program(drafts).findings("TP003"))):
            _round(Program(drafts), unsafe)
            if not (edited := [draft for draft in drafts if draft.edits]):
                return
            for culprit in edited:
                culprit.apply()
        raise Unreadable("its fixes do not settle")
    except (Unreadable, RecursionError) as error:
        others = ", nor are the files linked to it by imports" if len(drafts) > 1 else ""
        outcome.skipped.append((culprit.source.path, f"it is not changed{others}: after a fix, {error}"))
        for draft in drafts:
            if draft.edits or draft.source is not draft.original:
                draft.become(draft.original)


def _round(program: Program, unsafe: bool) -> None:
    """Accept as many fixes as do not touch each other."""
    single = _single_fixes(program)
    moves = any(hit.code in ("TP001", "TP006") for hit, _ in single)
    if moves or program.findings("TP002", "TP003", "TP017"):
        try:
            if not accept(device_check_changes(program)):
                raise CannotFix("the edits that it needs overlap")
        except CannotFix as reason:
            for draft, hit in program.findings("TP002", "TP003", "TP017"):
                draft.note(hit, reason)
            unsafe = False
            for hit, (draft, _) in list(single):
                if program.comparisons(draft, hit):  # they would stop matching
                    draft.note(hit, reason)
                    single = [fix for fix in single if fix[0] is not hit]
    for _, change in single:
        accept([change])
    if not any(draft.edits for draft in program.drafts) and not (unsafe and _convert_one_flag(program)):
        _lift_requirements(program)


def _single_fixes(program: Program) -> list[tuple[Hit, Change]]:
    fixes = []
    for draft, hit in program.findings():
        if hit.code != "TP017":
            try:
                fixes.append((hit, program.fix(draft, hit)))
            except CannotFix as reason:
                draft.note(hit, reason)
    # float16 without its gradient scaler trains badly, and says nothing.
    amp = [(draft, hit) for draft in program.drafts for hit in draft.hits if hit.code == "TP007"]
    if sum(hit.code == "TP007" for hit, _ in fixes) == len(amp):
        return fixes
    for draft, hit in amp:
        draft.note(hit, draft.note_on(hit) or "autocast and GradScaler must all change together, and one cannot")
    return [fix for fix in fixes if fix[0].code != "TP007"]


def _convert_one_flag(program: Program) -> bool:
    for draft, hit in program.findings("TP003"):
        node = hit.site.node
        try:
            if isinstance(node, ast.arg):
                changes = ParameterConversion(program, draft, node).changes()
            elif isinstance(node, ast.Call):
                changes = option_changes(program, draft, node)
            else:
                continue
            if accept(changes):
                return True
            raise CannotFix("the edits that it needs overlap")
        except CannotFix as reason:
            draft.note(hit, reason)
    return False


def _lift_requirements(program: Program) -> None:
    """The program's own `raise` is the best error for as long as it still needs CUDA."""
    needs = [(draft, hit) for draft, hit in program.findings() if hit.code not in ("TP003", "TP007", "TP017")]
    for draft, hit in program.findings("TP017"):
        if needs:
            draft.note(hit, f"{needs[0][0].where(needs[0][1].site.node)} still needs CUDA")
        elif not draft.note_on(hit):
            with contextlib.suppress(CannotFix):
                accept([program.fix(draft, hit)])
