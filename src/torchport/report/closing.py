"""The end of a run: merge what its processes recorded, print the summary and write the report."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from torchport.core.events import Row, Usage
from torchport.core.files import write_atomically
from torchport.core.messages import say
from torchport.core.settings import Settings
from torchport.report.terminal import summary

REPORT_VERSION = 1
Counted = TypeVar("Counted", Row, Usage)


def close_run(records: list[dict[str, Any]], settings: Settings, failed: bool = True) -> None:
    """If the program has not `failed`, it has dealt with the death of any child, and nothing is said about that."""
    report = merge(records, settings)
    hints = list(dict.fromkeys(hint for section in report.pop("hints", ()) for hint in section)) if failed else []
    if hints:
        report["hints"] = hints
    if text := summary(report, quiet=settings.quiet):
        say(text)
    if settings.report:
        try:
            write_atomically(settings.report, _render(report, settings.report).encode(errors="backslashreplace"))
        except OSError as error:
            say(f"could not write the report {settings.report}: {error.strerror}. The run itself is not affected.")
    if hints:
        say("\n  ".join(["the program failed, and these choices of torchport's lay on its path:", *hints]))


def _render(report: dict[str, Any], path: str) -> str:
    if path.lower().endswith(".html"):
        from torchport.report.html import render

        return render(report)
    return json.dumps(report, indent=1, default=str) + "\n"


def merge(records: list[dict[str, Any]], settings: Settings) -> dict[str, Any]:
    report: dict[str, Any] = {
        "version": REPORT_VERSION,
        "device": records[0]["device"] if records else None,
        "written_for": settings.written_for,
        "substitutions": _merged_rows([row for record in records for row in record["substitutions"]]),
        "findings": [finding for record in records for finding in record["findings"]],
    }
    for record in records:
        for name, section in record["sections"].items():
            report.setdefault(name, []).append(section)
    return report


def _merged_rows(rows: list[Row]) -> list[Row]:
    merged = _summed(rows, lambda row: (row["what"], row["replacement"]))
    for key, total in merged.items():
        lines = [line for row in rows if (row["what"], row["replacement"]) == key for line in row["lines"]]
        by_place = _summed(lines, lambda line: (line["file"], line["line"]))
        total["lines"] = sorted(by_place.values(), key=lambda line: (-line["seconds"], -line["count"]))
    return list(merged.values())


def _summed(items: list[Counted], key_of: Callable[[Counted], Hashable]) -> dict[Hashable, Counted]:
    totals: dict[Hashable, Counted] = {}
    for item in items:
        if (total := totals.get(key_of(item))) is None:
            totals[key_of(item)] = item.copy()
        else:
            total["count"] += item["count"]
            total["seconds"] += item["seconds"]
    return totals
