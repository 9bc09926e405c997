"""Fixing one group of files. Fixes that touch the same text take a round each."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchport.lint.checks import Kind
from torchport.lint.engine import Hit
from torchport.lint.fixing import obstacles
from torchport.lint.fixing.checkpoints import portable_loads
from torchport.lint.fixing.cpu_runs import Where, cpu_fallbacks, lasting_fallbacks, live_starts
from torchport.lint.fixing.device_checks import device_check_changes
from torchport.lint.fixing.draft import Change, Draft, accept
from torchport.lint.fixing.flag_options import option_changes
from torchport.lint.fixing.flag_parameters import ParameterConversion
from torchport.lint.fixing.gpu_counts import gpu_counts
from torchport.lint.fixing.groups import is_script, is_test_or_setup, with_imports
from torchport.lint.fixing.policy import MOVE, Evidence, Lines, Policy, Unit, lines_at, unit_at
from torchport.lint.fixing.program import Program
from torchport.lint.rewrite import CannotFix

_ABOUT_CHECKS = ("TP002", "TP003", "TP017", "TP024")
_REMOVE_AN_ERROR = ("TP001", "TP006", "TP008", "TP012", "TP018")
_RUN_WITHOUT_CUDA = ("TP003", "TP007", "TP010", "TP011", "TP017", "TP021", "TP024")
_CHANGE_RESULTS = {"TP007": "it changes the precision", "TP010": "it changes the random numbers"}


class Rounds:
    def __init__(self, drafts: list[Draft], policy: Policy) -> None:
        self.drafts, self.policy = drafts, policy
        self.made: dict[Unit, Evidence] = {}
        # The first fixes would hide what the program did before them.
        program = Program(drafts)
        self._live = live_starts(program)
        fallbacks = cpu_fallbacks(program, self._live)
        self._move = unit_at(*fallbacks[0], MOVE) if fallbacks else None
        self._evidence = self._evidence_for_moving(program, fallbacks) if fallbacks else []
        self._stuck = next(self._reasons_to_keep_errors(program), "")
        self._held = next(self._obstacles(program), "") or next(lasting_fallbacks(program, fallbacks), "")

    def _reasons_to_keep_errors(self, program: Program) -> Iterator[str]:
        if not self._live and program.all_findings("TP012"):
            yield from obstacles.collectives(program, unconditional=True)
        may_run = {draft for start in self._live for draft in with_imports(start)}
        for count in gpu_counts(program):
            if count.draft in may_run or not count.is_only_an_amount or count.draft.lock or self.policy.selected:
                yield count.problem

    def _obstacles(self, program: Program) -> Iterator[str]:
        yield from obstacles.against_moving(program, leaves_the_cpu=bool(self._move))
        if self._stuck and program.all_findings(*_REMOVE_AN_ERROR, "TP017"):
            yield self._stuck
        if self._move and not self.policy.is_tested:
            for draft, node in obstacles.gaps(program):
                yield f"the program runs on a Mac's CPU now, and on mps would stop at {draft.where(node)}"
            yield from obstacles.collectives(program, unconditional=True)

    def _evidence_for_moving(self, program: Program, fallbacks: list[Where]) -> Evidence:
        """Each choice of a device, each line that may fail on mps, and each script that would move."""
        choices = [(draft, hit.site.node) for draft, hit in program.all_findings("TP002")]
        lines = [
            (draft, draft.module.enclosing(node, ast.If | ast.IfExp) or node)
            for draft, node in choices
            if (draft, node) in fallbacks
        ]
        lines += obstacles.gaps(program)
        moved = {draft for draft, _ in fallbacks}
        scripts = [
            s.source.path
            for s in self._live
            if is_script(s) and not is_test_or_setup(s) and not moved.isdisjoint(with_imports(s))
        ]
        return [
            *([Lines(path, path, range(0))] for path in scripts),
            *([lines_at(draft, node)] for draft, node in lines),
            [lines_at(draft, node) for draft, node in fallbacks],
        ]

    def next(self) -> None:
        """Accept as many fixes as do not touch each other."""
        program = Program(self.drafts, self.policy.selected)
        try:
            self._change_checks(program)
        except CannotFix as reason:
            program.held = str(reason)
            self._stuck = self._stuck or next((count.problem for count in gpu_counts(program)), "")
            for draft, hit in program.findings(*_ABOUT_CHECKS):
                draft.note(hit, reason)
        for hit, change in self._single_fixes(program):
            if accept([change]):
                self._record(change[0], hit)
        if program.held or any(draft.edits for draft in self.drafts):
            return
        if not (self.policy.unsafe and self._convert_one_flag(program)):
            self._lift_requirements(program)

    def _change_checks(self, program: Program) -> None:
        if self._held:
            raise CannotFix(self._held)
        is_asked = program.findings("TP001", "TP006", *_ABOUT_CHECKS)
        if not is_asked and any(gpu_counts(program)):
            is_asked = program.findings(*_REMOVE_AN_ERROR)
        has_moved = self._move in self.made
        if self._move and not has_moved:
            is_selected = program.findings("TP002") or not program.all_findings("TP002")
            if not (is_asked and is_selected):
                raise CannotFix(f"the program stays on a Mac's CPU by the choice at {self._move.where}")
        if not is_asked:
            return
        changes = device_check_changes(program)
        if not self._stuck:
            counts = (count for count in gpu_counts(program) if not obstacles.follows_nccl(program, *count[:2]))
            changes += (program.rewrite(count.draft, count.call, count.at_least_one) for count in counts)
        if self._move and not has_moved:
            changes += portable_loads(program)
            self.policy.permit(self._move, f"mps could break a program that falls back to the CPU ({self._move.where})")
        elif changes and not has_moved:
            draft, hit = is_asked[0]
            self.policy.permit(unit := unit_at(draft, hit.site.node, hit.code))
            self.made.setdefault(unit, [])
        if not accept(changes):
            raise CannotFix("the edits that it needs overlap")
        if self._move:
            self.made[self._move] = self._evidence

    def _permit(self, draft: Draft, hit: Hit) -> None:
        risk = _CHANGE_RESULTS.get(hit.code, "") if self._live else ""
        self.policy.permit(unit_at(draft, hit.site.node, hit.code), risk and f"{risk} of a program that may work now")

    def _record(self, draft: Draft, hit: Hit) -> None:
        node, needs_evidence = hit.site.node, hit.code in _CHANGE_RESULTS and self._live
        self.made[unit_at(draft, node, hit.code)] = [[lines_at(draft, node)]] if needs_evidence else []

    def _single_fixes(self, program: Program) -> list[tuple[Hit, Change]]:
        fixes = []
        is_distributed = next(obstacles.collectives(program), "") if program.all_findings("TP012") else ""
        for draft, hit in program.findings():
            if hit.code == "TP017" or hit.site.fix is None:
                continue
            try:
                if hit.code in _REMOVE_AN_ERROR and self._stuck:
                    raise CannotFix(self._stuck)
                if is_distributed and obstacles.serves_the_group(program, draft, hit):
                    raise CannotFix(is_distributed)
                change = program.fix(draft, hit)
                if is_distributed and hit.code == "TP011" and any(draft.helper in edit.text for edit in change[1]):
                    raise CannotFix("it does not show which device each rank should load to")
                self._permit(draft, hit)
                fixes.append((hit, change))
            except CannotFix as reason:
                draft.note(hit, reason)
        # float16 without its gradient scaler trains badly, and says nothing.
        amp = [(draft, hit) for draft in self.drafts for hit in draft.hits if hit.code == "TP007"]
        amp = [(draft, hit) for draft, hit in amp if not any(guard.has(Kind.SPECIAL) for guard in hit.guards)]
        if sum(hit.code == "TP007" for hit, _ in fixes) == len(amp):
            return fixes
        for draft, hit in amp:
            draft.note(hit, draft.note_on(hit) or "autocast and GradScaler must all change together, and one cannot")
        return [fix for fix in fixes if fix[0].code != "TP007"]

    def _convert_one_flag(self, program: Program) -> bool:
        for draft, hit in program.findings("TP003"):
            node = hit.site.node
            try:
                if isinstance(node, ast.arg):
                    changes = ParameterConversion(program, draft, node).changes()
                elif isinstance(node, ast.Call):
                    changes = option_changes(program, draft, node)
                else:
                    continue
                self.policy.permit(unit := unit_at(draft, node, "TP003 by --unsafe"))
                if accept(changes):
                    self.made[unit] = []
                    return True
                raise CannotFix("the edits that it needs overlap")
            except CannotFix as reason:
                draft.note(hit, reason)
        return False

    def _lift_requirements(self, program: Program) -> None:
        """The program's own `raise` is the best error for as long as it still needs CUDA."""
        for draft, hit in program.findings("TP017"):
            needs = ((other, need) for other, need in program.all_findings() if need.code not in _RUN_WITHOUT_CUDA)
            if not any(obstacles.collectives(program, unconditional=True)):  # it can run without a process group
                needs = (pair for pair in needs if pair[1].code != "TP012")
            reasons = [f"{other.where(need.site.node)} still needs CUDA" for other, need in needs]
            try:
                for reason in [*reasons[:1], *obstacles.work_for_cuda_only(program)]:
                    raise CannotFix(reason)
                self._permit(draft, hit)
                if accept([program.fix(draft, hit)]):
                    self._record(draft, hit)
            except CannotFix as reason:
                draft.note(hit, reason)
