"""The start line and the closing summary."""

from __future__ import annotations

import os
from typing import Any

from torchport.core.events import Row, Usage
from torchport.core.settings import Settings

GRADES = ("differs", "slower", "same")  # what most needs the user's eye comes first
MAX_ROWS = 12
MAX_ROUND_TRIPS = 5


def start_line(device: str, settings: Settings) -> str:
    extras = [", verifying"] * (settings.verify != "off") + [", healing"] * settings.heal
    return f"running on {device}, as written for {settings.written_for}{''.join(extras)}"


def summary(report: dict[str, Any], quiet: bool) -> str:
    """The text to print at the end. Wrong results are printed even when `quiet`."""
    if report["device"] is None:  # older code may still have used a name that numpy has removed
        rows = _rows(report["substitutions"])
        opening = "the" if rows else "no process reported to torchport: the"
        return "" if quiet else "\n".join([f"{opening} program did not import torch.", *rows])
    checks = []
    if report["findings"] or (report.get("verification") and not quiet):
        from torchport.report.findings import summary_lines

        checks = summary_lines(report)
    if quiet:
        return "\n".join(checks)
    substitutions = report["substitutions"]
    count = {0: "no substitutions", 1: "1 substitution"}.get(len(substitutions), f"{len(substitutions)} substitutions")
    times = [*_trips(substitutions), *_kernels(substitutions)]
    return "\n".join([f"ran on {report['device']} with {count}", *_rows(substitutions), *times, *checks])


def by_importance(substitutions: list[Row]) -> list[Row]:
    return sorted(substitutions, key=lambda each: (GRADES.index(each["grade"]), -each["count"]))


def _rows(substitutions: list[Row]) -> list[str]:
    ordered = by_importance(substitutions)
    shown = ordered[: max(MAX_ROWS, sum(each["grade"] == "differs" for each in ordered))]
    rows = []
    for each in shown:
        lines = each["lines"] if each["grade"] == "differs" and each["lines"] else [each]
        places = ", ".join(_place(line) for line in lines)
        rows.append(f"  {each['grade']:<8}{each['count']:>7}x  {each['what']} -> {each['replacement']}  ({places})")
    if len(shown) < len(ordered):
        rows.append(f"  and {len(ordered) - len(shown)} more; --report FILE lists them all")
    return rows


def _trips(substitutions: list[Row]) -> list[str]:
    trips = [(line, each["what"]) for each in substitutions for line in each["lines"] if line["seconds"] > 0]
    trips.sort(key=lambda trip: -trip[0]["seconds"])
    rows = [
        f"  {line['seconds']:8.3f} s{line['count']:>7}x  {what}  ({_place(line)})"
        for line, what in trips[:MAX_ROUND_TRIPS]
    ]
    return ["CPU round trips, slowest first:", *rows] if rows else []


def _kernels(substitutions: list[Row]) -> list[str]:
    kernels = [each for each in substitutions if each["seconds"] > 0 and not each["lines"]]
    kernels.sort(key=lambda each: -each["seconds"])
    rows = [f"  {each['seconds']:8.3f} s{each['count']:>7}x  {each['what']}" for each in kernels[:MAX_ROWS]]
    return ["Kernels, slowest first:", *rows] if rows else []


def _place(item: Usage) -> str:
    return f"{short_path(item['file'])}:{item['line']}" if item["file"] else "inside torch"


def short_path(path: str) -> str:
    file = path.rpartition(f"site-packages{os.sep}")[2]
    try:
        file = file.removeprefix(os.getcwd() + os.sep)
    except FileNotFoundError:
        file = path
    return file if file.isprintable() else ascii(file)
