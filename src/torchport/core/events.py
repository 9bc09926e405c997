"""What torchport substituted and found in one process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from torchport.core.callers import user_line

Grade = Literal["same", "slower", "differs"]
MAX_LINES = 50  # per substitution, so that generated code cannot grow the record without end


class Substitution:
    """One kind of replacement. Make it once, then call `hit` or `hit_line` each time it is used."""

    __slots__ = ("_events", "code", "count", "file", "grade", "line", "lines", "replacement", "seconds", "what")

    def __init__(self, events: Events, what: str, replacement: str, grade: Grade, code: str) -> None:
        self.code = code
        self._events, self.what, self.replacement, self.grade = events, what, replacement, grade
        self.reset()

    def reset(self) -> None:
        self.count, self.seconds = 0, 0.0
        self.file: str | None = None
        self.line: int | None = None
        self.lines: dict[tuple[str | None, int | None], list[float]] = {}

    def hit(self) -> None:
        """Count a use. Only the first one looks for its source line."""
        self.count += 1
        if self.count == 1:
            self.file, self.line = user_line()
            self._events.changed()

    def hit_line(self, seconds: float = 0.0) -> None:
        """Count a use against its source line. `seconds` is the time that a CPU round trip took."""
        where = user_line()
        self.seconds += seconds
        if where in self.lines or len(self.lines) < MAX_LINES:
            totals = self.lines.setdefault(where, [0, 0.0])
            totals[0] += 1
            totals[1] += seconds
        self.hit()

    def as_json(self) -> dict[str, Any]:
        lines = [
            {"file": file, "line": line, "count": count, "seconds": seconds}
            for (file, line), (count, seconds) in list(self.lines.items())
        ]
        names = ("code", "what", "replacement", "grade", "count", "file", "line", "seconds")
        return {**{name: getattr(self, name) for name in names}, "lines": lines}


class Events:
    def __init__(self) -> None:
        self._substitutions: dict[tuple[str, str], Substitution] = {}
        self.findings: list[dict[str, Any]] = []
        # Further parts of the report, by key. The report lists each process's value under that key.
        self.sections: dict[str, Callable[[], Any]] = {}
        # Called on news, so that the launcher has it even if the process is killed.
        self.changed: Callable[[], object] = lambda: None

    def substitution(self, what: str, replacement: str, grade: Grade, code: str = "") -> Substitution:
        """`code` names the kind of row. Programs that read reports rely on it, so it never changes; the texts may."""
        key = what, replacement
        return self._substitutions.get(key) or self._substitutions.setdefault(
            key, Substitution(self, *key, grade, code)
        )

    def add_finding(self, finding: dict[str, Any]) -> None:
        """Record a wrong result: a JSON object with at least `op`, `file` and `line`."""
        self.findings.append(finding)
        self.changed()

    def reset(self) -> None:
        """Forget what was counted, as a forked child must."""
        for substitution in self._substitutions.values():
            substitution.reset()
        self.findings.clear()

    def as_json(self) -> dict[str, Any]:
        return {
            "substitutions": [each.as_json() for each in list(self._substitutions.values()) if each.count],
            "findings": list(self.findings),
            "sections": {name: read() for name, read in list(self.sections.items())},
        }
