"""Findings as text, JSON, SARIF or GitHub annotations. A file's name stays data in each."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Any

from torchport import __version__
from torchport.lint.engine import Finding, Outcome
from torchport.lint.rules import RULES
from torchport.lint.source import Place


def printable(text: str) -> str:
    """One line, with no control character for a terminal to act on."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def location(file: str, place: Place) -> str:
    return f"{file}:{place.line}" if place.cell is None else f"{file}:cell {place.cell}:{place.line}"


def _with_verdict(finding: Finding) -> str:
    return f"{finding.message} [{finding.under_run.note}]"


def _verdict(finding: Finding) -> dict[str, str]:
    return {"run": finding.under_run.verdict, "run_note": finding.under_run.note}


def as_text(outcome: Outcome) -> str:
    lines = (f"{location(f.file, f.place)}:{f.column}: {f.code} {_with_verdict(f)}" for f in outcome.findings)
    return "".join(printable(line) + "\n" for line in lines)


def as_json(outcome: Outcome) -> str:
    rows = [
        {"code": f.code, "file": f.file, "line": f.place.line, "column": f.column, "message": f.message}
        | _verdict(f)
        | ({} if f.place.cell is None else {"cell": f.place.cell})
        for f in outcome.findings
    ]
    return json.dumps(rows, indent=2) + "\n"


def _in_file(finding: Finding) -> tuple[int, int, str]:
    """Line, column and message for tools that see a notebook as a JSON file."""
    line, cell, file_line = finding.place
    if cell is None:
        return line, finding.column, _with_verdict(finding)
    return file_line, 1, f"Cell {cell}, line {line}: {_with_verdict(finding)}"


def as_github(outcome: Outcome) -> str:
    lines = []
    for finding in outcome.findings:
        line, column, message = _in_file(finding)
        file = _github_text(finding.file).replace(":", "%3A").replace(",", "%2C")
        lines.append(f"::error file={file},line={line},col={column},title={finding.code}::{_github_text(message)}\n")
    return "".join(lines)


def _github_text(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _sarif_location(file: str, **more: Any) -> list[dict[str, Any]]:
    import pathlib
    import urllib.parse

    path = pathlib.Path(file)
    uri = path.as_uri() if path.is_absolute() else urllib.parse.quote(os.fsencode(path.as_posix()))
    return [{"physicalLocation": {"artifactLocation": {"uri": uri}, **more}}]


def _sarif_message(text: str) -> dict[str, str]:
    return {"text": text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")}  # brackets would make a link


def as_sarif(outcome: Outcome) -> str:
    results = []
    for finding in outcome.findings:
        line, column, message = _in_file(finding)
        locations = _sarif_location(finding.file, region={"startLine": line, "startColumn": column})
        results.append(
            {"ruleId": finding.code, "level": "warning", "message": _sarif_message(message), "locations": locations}
            | {"properties": _verdict(finding)}
        )
    notes = [{"message": _sarif_message(why), "locations": _sarif_location(file)} for file, why in outcome.skipped]
    rules = [{"id": rule.code, "name": rule.name, "shortDescription": {"text": rule.summary}} for rule in RULES]
    run = {
        "tool": {"driver": {"name": "torchport", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not notes, "toolExecutionNotifications": notes}],
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


FORMATS: dict[str, Callable[[Outcome], str]] = {
    "text": as_text,
    "json": as_json,
    "sarif": as_sarif,
    "github": as_github,
}
