"""Handing over findings and coverage as they come, so that a process that is killed has still reported."""

from __future__ import annotations

import _thread
import contextlib
import linecache
import time
from collections.abc import Iterator
from typing import Any

import torch

from torchport.core.events import Events
from torchport.core.messages import say
from torchport.report.findings import MAX_FINDINGS, headline
from torchport.verification.checking.verdicts import Problem
from torchport.verification.explaining.findings import Finding
from torchport.verification.watching.sites import Site

LEAST_SECONDS, MOST_SECONDS = 0.1, 5.0  # between two reports; within these, a twentieth of the run so far


def plain_finding(op: str, site: Site, device: torch.device, problem: Problem, **more: Any) -> Finding:
    """A finding with every field, for a call that has not been repeated."""
    finding = Finding(op=op, overload=op, file=site.file, line=site.line, stage=site.stage, module=site.module_path())
    finding.update(source=linecache.getline(site.file or "", site.line or 0).strip()[:300] or None, device=device.type)
    finding.update(kind=problem.kind, message=problem.message, expected=problem.expected, actual=problem.actual)
    finding.update(index=problem.element, allowance=problem.allowance, arguments=[], count=1)
    finding.update(dict.fromkeys(("trigger", "known_bug", "reproducer", "healed", "cure")), **more)
    return finding


class Progress:
    def __init__(self, events: Events, quiet: bool, reports_coverage: bool) -> None:
        self._events, self._quiet, self._reports_coverage = events, quiet, reports_coverage
        self.start_afresh()

    def start_afresh(self) -> None:
        self._calls = self._announced = 0
        self._running = _thread.allocate_lock()

    def announce(self, finding: Finding) -> None:
        """Several verifications may watch one call, and the run's report holds its finding once."""
        if not any(
            _place(each) == _place(finding) and not each.get("is_provisional") for each in self._events.findings
        ):
            self._events.add_finding(finding)
            self._announced += 1
            if not self._quiet and self._announced <= MAX_FINDINGS:
                say(headline(finding))

    @contextlib.contextmanager
    def suspecting(self, op: str, site: Site, device: torch.device, problem: Problem) -> Iterator[None]:
        """Repeating a wrong call takes seconds, and the device may not survive it."""
        trigger = "unknown: the process ended while the call was being repeated"
        finding = plain_finding(op, site, device, problem, trigger=trigger, is_provisional=True)
        self._events.add_finding(finding)
        yield  # not withdrawn after an exception, such as Ctrl-C
        self._events.findings[:] = [each for each in self._events.findings if each is not finding]
        self._events.changed()

    def note(self) -> None:
        """A call has been counted. The first ones are reported at once, and a thread reports the later ones."""
        self._calls += 1
        if not self._reports_coverage:
            return
        if self._calls == 1 and self._running.acquire(blocking=False):
            with contextlib.suppress(RuntimeError):  # Python is shutting down
                _thread.start_new_thread(self._keep_reporting, (self._running, time.monotonic()))
        if self._calls.bit_count() == 1:
            self._events.changed()

    def _keep_reporting(self, running: Any, started: float) -> None:
        while not running.acquire(timeout=min(max((time.monotonic() - started) / 20, LEAST_SECONDS), MOST_SECONDS)):
            with contextlib.suppress(RuntimeError):  # the program changed a table as it was being read
                self._events.changed()

    def stop(self) -> None:
        if self._running.locked():
            self._running.release()
            self._events.changed()


def _place(finding: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(finding.get(name) for name in ("op", "file", "line", "kind"))
