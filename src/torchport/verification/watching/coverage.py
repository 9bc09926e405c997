"""How much was checked, what was not and why, and each check's error for the plot. All of it has a bounded size."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any, Literal, TypedDict

MAX_POINTS = 2000
MAX_REASONS = 500
OFF_THE_SCALE = 1e12  # the ratio recorded for a result that is wrong beyond measure


class Unchecked(TypedDict):
    op: str
    reason: str
    count: int


class Summary(TypedDict):
    """One process's part of the report's "verification". docs/verify.md explains the fields."""

    mode: Literal["sampled", "all"]
    windows: int
    devices: list[str]
    calls: int
    checked: int
    checked_in_part: int
    repeats: int
    unchecked: list[Unchecked]
    blind_spots: list[str]
    seconds: float
    share_watched: float
    checks_per_point: int
    points: list[list[Any]]
    finished: bool


class Coverage:
    def __init__(self) -> None:
        self.started: float | None = None  # at the first device call
        self.is_finished = False  # until then, a summary may be the last word of a process that is killed
        self.checked = self.checked_in_part = self.repeats = 0
        self.unchecked: Counter[tuple[str, str]] = Counter()
        self.blind_spots: list[str] = []
        self.devices: set[str] = set()
        self._points: list[list[Any]] = []  # [check number, op, error over allowance]
        self._checks_per_point = 1

    def note_device(self, kind: str) -> None:
        self.started = self.started or time.monotonic()
        self.devices.add(kind)

    def add_check(self, op: str, ratio: float, in_part: bool) -> None:
        """Once there are too many points, neighbours are merged and the worst of them is kept."""
        point = [self.checked, op, float(f"{min(ratio, OFF_THE_SCALE):.3g}")]
        self.checked += 1
        self.checked_in_part += in_part
        self._add_point(point)
        if len(self._points) > MAX_POINTS:
            points, self._points = self._points, []
            self._checks_per_point *= 2
            for each in points:
                self._add_point(each)

    def _add_point(self, point: list[Any]) -> None:
        width = self._checks_per_point
        if not self._points or self._points[-1][0] // width != point[0] // width:
            self._points.append(point)
        elif point[2] > self._points[-1][2]:
            self._points[-1] = point

    def add_unchecked(self, op: str, reason: str) -> None:
        has_room = (op, reason) in self.unchecked or len(self.unchecked) < MAX_REASONS
        self.unchecked[(op, reason) if has_room else ("other ops", "various")] += 1

    def add_blind_spot(self, text: str) -> None:
        if text not in self.blind_spots and len(self.blind_spots) < MAX_REASONS:
            self.blind_spots.append(text)

    def as_json(self, windows: int | None, unwatched_seconds: float, ended: float | None) -> Summary:
        """`windows` is None if every call was watched."""
        seconds = 0.0 if self.started is None else (ended or time.monotonic()) - self.started
        unchecked = Counter(dict(self.unchecked)).most_common()
        return {
            "mode": "all" if windows is None else "sampled",
            "windows": 1 if windows is None else windows,
            "devices": sorted(self.devices),
            "calls": self.checked + self.repeats + sum(count for _, count in unchecked),
            "checked": self.checked,
            "checked_in_part": self.checked_in_part,
            "repeats": self.repeats,
            "unchecked": [{"op": op, "reason": reason, "count": count} for (op, reason), count in unchecked],
            "blind_spots": list(self.blind_spots),
            "seconds": seconds,
            "share_watched": max(1 - unwatched_seconds / seconds, 0.0) if seconds else 1.0,
            "checks_per_point": self._checks_per_point,
            "points": [list(point) for point in self._points],
            "finished": self.is_finished,
        }
