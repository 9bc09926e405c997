"""The findings of one verification, each a JSON object. docs/verify.md lists the fields."""

from __future__ import annotations

import linecache
from collections.abc import Callable
from typing import Any

import torch

from torchport.verification.checking.calls import Call
from torchport.verification.checking.verdicts import Problem
from torchport.verification.explaining import known_bugs, reproducer
from torchport.verification.explaining.narrowing import Narrowing
from torchport.verification.explaining.saved_arguments import SavedArgument
from torchport.verification.watching.sites import Site

MAX_FINDINGS = 200
MAX_ARGUMENTS_SHOWN = 12
MAX_SOURCE = 300  # characters


class Finding(dict[str, Any]):
    """A dict whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Findings:
    def __init__(self, real_inputs: bool, announce: Callable[[Finding], None]) -> None:
        self._real_inputs, self._announce = real_inputs, announce
        self.all: list[Finding] = []
        self.left_out = 0
        self._by_place: dict[tuple[Any, ...], Finding] = {}
        self._scalars: dict[str, list[dict[str, Any]]] = {}  # for each op, those of its last two different calls

    def clear(self) -> None:
        self.all.clear()
        self._by_place.clear()

    def note_scalars(self, call: Call) -> None:
        scalars = {name: value for name, value in call.arguments.items() if type(value) in (bool, int, float)}
        recent = self._scalars.setdefault(call.op.full_name, [])
        if scalars and scalars not in recent[-1:]:
            recent[:] = [*recent[-1:], scalars]

    def count_again(self, op: str, site: Site, problem: Problem) -> bool:
        """Count a wrong result that needs no new finding; False if it does need one."""
        if finding := self._by_place.get((op, site.file, site.line, problem.kind)):
            finding["count"] += 1
        elif len(self.all) >= MAX_FINDINGS:
            self.left_out += 1
        return finding is not None or len(self.all) >= MAX_FINDINGS

    def add(
        self, narrowing: Narrowing, site: Site, device: torch.device, cure: str | None, healed: bool | None
    ) -> None:
        op, problem = narrowing.real.op, narrowing.real_problem
        signs = {problem.kind, *(tag.partition(" ")[0] for tag in narrowing.conditions)}
        bug = known_bugs.match(device.type, op.family, signs | {"size"} if narrowing.is_large else signs)
        needs_history = not narrowing.repeats or (bug is not None and bug.needs_history)
        if bug is not None and bug.needs_history and narrowing.repeats:
            narrowing.blame_history()
        arguments = [_describe(name, each) for name, each in narrowing.real.leaves(SavedArgument)]
        finding = Finding(
            op=op.name,
            overload=op.full_name,
            file=site.file,
            line=site.line,
            source=linecache.getline(site.file or "", site.line or 0).strip()[:MAX_SOURCE] or None,
            stage=site.stage,
            module=site.module_path(),
            device=device.type,
            kind=problem.kind,
            message=problem.message,
            expected=problem.expected,
            actual=problem.actual,
            index=problem.element,
            allowance=problem.allowance,
            arguments=arguments[:MAX_ARGUMENTS_SHOWN],
            trigger=narrowing.trigger,
            known_bug=bug and bug.as_json(),
            reproducer=self._reproducer(narrowing, device, needs_history),
            healed=healed,
            cure=cure,
            count=1,
        )
        self.keep(finding)

    def keep(self, finding: Finding) -> None:
        self._by_place[finding.op, finding.file, finding.line, finding.kind] = finding
        self.all.append(finding)
        self._announce(finding)

    def _reproducer(self, narrowing: Narrowing, device: torch.device, needs_history: bool) -> str:
        sample, problem = narrowing.sample, narrowing.problem
        notes = [f"{sample.op.full_name} is wrong on {device.type} with torch {torch.__version__}: {problem.message}."]
        notes.append(f"Trigger: {narrowing.trigger}.")
        if self._real_inputs and reproducer.has_room_for_values(narrowing.real):
            sample, problem = narrowing.real, narrowing.real_problem
            notes.append("It holds the program's real inputs.")
        elif narrowing.needs_real_inputs:
            limit = f"up to {reproducer.MAX_REAL_ELEMENTS:,} elements"
            return f"# This op's arguments cannot be made up. TORCHPORT_REAL_INPUTS=1 writes the real ones, {limit}.\n"
        elif self._real_inputs:
            notes.append(f"The values are made up: the real inputs exceed {reproducer.MAX_REAL_ELEMENTS:,} elements.")
        elif narrowing.repeats and not narrowing.fails_with_made_up_values:
            notes.append("These made-up values did not show it. TORCHPORT_REAL_INPUTS=1 puts the program's own here.")
        earlier = None
        if needs_history:
            others = [each for each in self._scalars.get(sample.op.full_name, []) if each.items() - _scalars_of(sample)]
            earlier = dict(sorted(others[-1].items() - _scalars_of(sample))) if others else {}
        try:
            return reproducer.write(sample, problem, device, notes, earlier)
        except Exception as error:  # the finding matters more than its script
            return f"# No reproducer could be written: {type(error).__name__}.\n"


def _scalars_of(call: Call) -> set[tuple[str, Any]]:
    return {(name, value) for name, value in call.arguments.items() if type(value) in (bool, int, float)}


def _describe(name: str, argument: SavedArgument) -> str:
    text = f"{name}: {str(argument.values.dtype).removeprefix('torch.')}{list(argument.values.shape)}"
    text += "" if argument.is_contiguous else f", strides {list(argument.stride)}"
    return (
        text + f", offset {argument.offset}" * bool(argument.offset) + ", on the CPU" * (argument.device.type == "cpu")
    )
