"""Finding the fixes with which the test passes. What is kept has been tested as a whole."""

from __future__ import annotations

import contextlib
import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from torchport.core.messages import say
from torchport.lint.fixing.plan import Plan
from torchport.lint.fixing.policy import MOVE, Lines, Policy, Unit
from torchport.lint.fixing.trial.command import Command, Result
from torchport.lint.fixing.trial.project_copy import remove_tree
from torchport.lint.fixing.trial.watch import shows_mps
from torchport.lint.formats import printable
from torchport.lint.source import is_notebook

MAX_RUNS = 30
# A run with the fixes may take this many times as long as the one without, and this many seconds more.
_SLOWDOWN, _SPARE_SECONDS = 20, 300
Planner = Callable[[Policy], Plan]


class NeverPasses(Exception):
    """The test fails with the fixes and without, so it shows nothing."""


def tested_plan(planner: Planner, policy: Policy, test: str, environment: Mapping[str, str]) -> Plan:
    policy = replace(policy, is_tested=True)
    if not (everything := planner(policy)).changes:
        return everything
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="torchport-fix-"))
    with _signals_raising():
        try:
            # The helper's module may lie above the given files, and the copy must hold that folder too.
            paths = everything.paths + [change.path for change in everything.changes if change.before is None]
            return _Search(planner, policy, Command(test, environment, paths, scratch)).run(everything)
        finally:
            with contextlib.suppress(OSError):
                remove_tree(scratch)


@contextlib.contextmanager
def _signals_raising() -> Iterator[None]:
    """So that the test is stopped, and its copy removed."""

    def stop(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    numbers = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) is signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


class _Search:
    def __init__(self, planner: Planner, policy: Policy, command: Command) -> None:
        self._planner, self._policy, self._command = planner, policy, command
        say(printable(f"running `{command.text}` on a copy of the project, without the fixes"))
        self._before = command.run([], [], None)
        self._results: dict[frozenset[tuple[str, bytes]], Result] = {frozenset(): self._before}

    def run(self, plan: Plan) -> Plan:
        while True:
            result = self._test(plan)
            if not result.failure:
                if not (refused := self._lacking_evidence(plan, result)):
                    return plan
            elif self._before.failure:
                refused = self._risky(plan, result)
            else:
                refused = self._culprit(plan, result)
            self._policy = replace(self._policy, refused={**self._policy.refused, **refused})
            plan = self._planner(self._policy)

    def _test(self, plan: Plan) -> Result:
        if (key := frozenset((change.path, change.after) for change in plan.changes)) not in self._results:
            say(f"running it with {len(plan.made)} {'fix' if len(plan.made) == 1 else 'fixes'}")
            watched = [lines for evidence in plan.made.values() for either in evidence for lines in either]
            limit = None if self._before.failure else _SLOWDOWN * self._before.seconds + _SPARE_SECONDS
            self._results[key] = self._command.run(plan.changes, [] if self._policy.unsafe else watched, limit)
        return self._results[key]

    def _lacking_evidence(self, plan: Plan, result: Result) -> dict[Unit, str]:
        refused = {}
        for unit, evidence in {} if self._policy.unsafe else plan.made.items():
            missed = (either for either in evidence if not any(self._command.has_run(result, part) for part in either))
            if either := next(missed, None):
                refused[unit] = f"the test does not run {either[0].where}, so it shows nothing about {unit}"
            elif unit.code == MOVE and not is_notebook(unit.path) and not shows_mps(set().union(*result.ran.values())):
                refused[unit] = f"the test was not seen to use mps, so it shows nothing about {unit}"
        return refused

    def _risky(self, plan: Plan, result: Result) -> dict[Unit, str]:
        """Without a run that passes, no fix can be blamed. The program may still work if it stays on the CPU."""
        refused = {unit: f"with it the test fails: {result.failure}" for unit, needs in plan.made.items() if needs}
        if not refused:
            first = next(iter(self._policy.refused.values()), "").partition("fails: ")[2] or result.failure
            raise NeverPasses(f"Without the fixes, {self._before.failure}. With them, {first}")
        return refused

    def _culprit(self, plan: Plan, result: Result) -> dict[Unit, str]:
        """Bisect, with the likeliest last: the moves, and before them the other fixes in files that the test runs."""

        def suspicion(unit: Unit) -> int:
            is_run = self._command.has_run(result, Lines(unit.path, "", range(0)))
            return is_run + (is_run and unit.code == MOVE)

        units = sorted(plan.made, key=suspicion)
        guesses = [sum(suspicion(unit) < level for unit in units) for level in (2, 1)]
        passes, fails = 0, len(units)
        while fails - passes > 1:
            if len(self._results) >= MAX_RUNS:
                say(f"the test has run {MAX_RUNS} times, the limit, so the fixes that are still in doubt are left out.")
                self._policy = replace(self._policy, only=frozenset(units[:passes]))
                return {}
            middle = next((guess for guess in guesses if passes < guess < fails), (passes + fails) // 2)
            attempt = self._test(self._planner(replace(self._policy, only=frozenset(units[:middle]))))
            if attempt.failure:
                fails, result = middle, attempt
            else:
                passes = middle
        say(printable(f"the test fails with {units[passes]}, which is left out: {result.failure}."))
        return {units[passes]: f"with it the test fails: {result.failure}"}
