"""What torchport substituted and found in one process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypedDict

from torchport.core.callers import user_line

Grade = Literal["same", "slower", "differs"]
MAX_LINES = 50  # per substitution, so that generated code cannot grow the record without end


class Usage(TypedDict):
    """How often a substitution was used at one line, and how long its round trips took."""

    file: str | None
    line: int | None
    count: int
    seconds: float


class Row(Usage):
    """A substitution in the report. Its own `file` and `line` are those of the first use."""

    code: str
    what: str
    replacement: str
    grade: Grade
    lines: list[Usage]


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
        self.lines: dict[tuple[str | None, int | None], Usage] = {}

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
            usage = self.lines.setdefault(where, Usage(file=where[0], line=where[1], count=0, seconds=0.0))
            usage["count"] += 1
            usage["seconds"] += seconds
        self.hit()

    def hit_kernel(self, seconds: float) -> None:
        """Count a launch of one of the program's own kernels, which took that long."""
        self.seconds += seconds
        self.hit()

    def as_json(self) -> Row:
        row: Any = {name: getattr(self, name) for name in Row.__annotations__}
        row["lines"] = [usage.copy() for usage in list(self.lines.values())]
        return row


class Events:
    def __init__(self) -> None:
        self._substitutions: dict[tuple[str, str], Substitution] = {}
        self.findings: list[dict[str, Any]] = []
        # Further parts of the report, by key. The report lists each process's value under that key.
        self.sections: dict[str, Callable[[], Any]] = {}
        # Called on news, so that the launcher has it even if the process is killed.
        self.changed: Callable[[], object] = lambda: None

    def substitution(self, what: str, replacement: str, grade: Grade, code: str) -> Substitution:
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
