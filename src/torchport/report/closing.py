"""The end of a run: merge what its processes recorded, print the summary and write the report."""

from __future__ import annotations

import json
from typing import Any

from torchport.core.files import write_atomically
from torchport.core.messages import say
from torchport.core.settings import Settings
from torchport.report.terminal import summary

REPORT_VERSION = 1


def close_run(records: list[dict[str, Any]], settings: Settings) -> None:
    report = merge(records, settings)
    if text := summary(report, quiet=settings.quiet):
        say(text)
    if settings.report:
        try:
            write_atomically(settings.report, _render(report, settings.report).encode(errors="backslashreplace"))
        except OSError as error:
            say(f"could not write the report {settings.report}: {error.strerror}. The run itself is not affected.")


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
        "substitutions": [],
        "findings": [finding for record in records for finding in record["findings"]],
    }
    merged: dict[tuple[str, str], dict[str, Any]] = {}
    for record in records:
        for substitution in record["substitutions"]:
            _add(merged, (substitution["what"], substitution["replacement"]), substitution)
        for name, section in record["sections"].items():
            report.setdefault(name, []).append(section)
    for substitution in merged.values():
        lines: dict[tuple[str, int], dict[str, Any]] = {}
        for line in substitution["lines"]:
            _add(lines, (line["file"], line["line"]), line)
        substitution["lines"] = sorted(lines.values(), key=lambda line: (-line["seconds"], -line["count"]))
        report["substitutions"].append(substitution)
    return report


def _add(totals: dict[Any, dict[str, Any]], key: Any, item: dict[str, Any]) -> None:
    if key not in totals:
        totals[key] = dict(item)
        return
    for name in item.keys() & {"count", "seconds", "lines"}:
        totals[key][name] = totals[key][name] + item[name]
