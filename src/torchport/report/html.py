"""The report as one page that needs no script and no network. Every text from the run is escaped."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from typing import Any

from torchport.core.events import Row
from torchport.report.findings import combined, coverage_sentence, details, doctor_facts, whereabouts
from torchport.report.plot import plot
from torchport.report.terminal import by_importance

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --faint: #8881; --wrong: #d33c32; --right: #3a7fc4; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h1 { margin-bottom: 0; } h2 { margin-top: 2rem; } h3 { margin: 0 0 .4rem; font-size: 1rem; }
h3, p, td, dd { overflow-wrap: anywhere; }
article { border-left: 4px solid var(--wrong); background: var(--faint); padding: .8rem 1rem; margin: 1rem 0; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15rem 1rem; margin: .4rem 0; }
dt, .note { opacity: .7; } dt { white-space: pre; } dd { margin: 0; }
pre { overflow-x: auto; padding: .8rem; background: var(--faint); font-size: 13px; }
summary { cursor: pointer; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid var(--line); }
td:first-child { white-space: nowrap; }
svg { width: 100%; } svg text { fill: currentColor; font-size: 12px; }
.grid { stroke: var(--line); } .limit { stroke: var(--wrong); stroke-dasharray: 6 4; }
circle.right { fill: var(--right); opacity: .7; } circle.wrong { fill: var(--wrong); }
"""


def _text(value: Any) -> str:
    return html.escape(str(value))


def render(report: dict[str, Any]) -> str:
    findings = report.get("findings") or []
    written = f", as written for {report['written_for']}" if report.get("written_for") else ""
    where = f"Ran on {report['device']}{written}." if report.get("device") else "The program did not import torch."
    body = [f"<h1>torchport report</h1><p>{_text(where)}</p>"]
    if "machine" in report:
        body += _doctor(report)
    if findings or report.get("verification"):
        body += [f"<h2>Wrong results: {len(findings)}</h2>", *map(_finding, findings)]
    if report.get("verification"):
        body += _coverage(report["verification"], bool(findings))
    if "machine" not in report:
        body += _substitutions(report.get("substitutions") or [])
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>torchport report</title><style>{_STYLE}</style></head><body>\n"
        + "\n".join(body)
        + "\n</body></html>\n"
    )


def _definitions(rows: Iterable[tuple[str, str]]) -> str:
    return "<dl>" + "".join(f"<dt>{_text(label)}</dt><dd>{_text(text)}</dd>" for label, text in rows) + "</dl>"


def _table(heads: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = "".join("<tr>" + "".join(f"<td>{_text(cell)}</td>" for cell in row) + "</tr>\n" for row in rows)
    return f"<table><tr>{''.join(f'<th>{head}</th>' for head in heads)}</tr>\n{cells}</table>"


def _folded(title: str, content: str) -> str:
    return f"<details><summary>{title}</summary>{content}</details>"


def _finding(finding: dict[str, Any]) -> str:
    heading = f"<h3><code>{_text(finding['op'])}</code> {_text(whereabouts(finding))}</h3>"
    rows = _definitions((label or "problem", text) for label, text in details(finding))
    script = finding.get("reproducer")
    return f"<article>{heading}{rows}{_folded('Reproducer', f'<pre>{_text(script)}</pre>') if script else ''}</article>"


def _coverage(processes: list[dict[str, Any]], has_findings: bool) -> list[str]:
    total = combined(processes)
    sentence = coverage_sentence(total, has_findings)
    parts = [f"<h2>What was checked</h2><p>{_text(sentence[0].upper() + sentence[1:])}.</p>"]
    plotted = [process for process in processes if process.get("points")]
    for number, process in enumerate(plotted, 1):
        note = f"Process {number}. " * (len(plotted) > 1) + "Error over allowance; hover over a point for its op."
        if (width := process.get("checks_per_point", 1)) > 1:
            note += f" Each point is the worst of about {width:,} checks."
        parts += [plot(process["points"], process["checked"]), f'<p class="note">{note}</p>']
    rows = [(f"{count:,}", op, reason) for (op, reason), count in total["unchecked"]]
    rows += [("unknown", "any", spot) for spot in total["blind_spots"]]
    return [*parts, "<h2>Not checked</h2>", _table(("Calls", "Op", "Why"), rows)] if rows else parts


def _substitutions(substitutions: list[Row]) -> list[str]:
    rows = []
    for each in by_importance(substitutions):
        places = [f"{line['file']}:{line['line']}" for line in each.get("lines") or [each] if line.get("file")]
        seconds = f" in {each['seconds']:.3g} s" if each.get("seconds") else ""
        rows.append(
            (each["grade"], each["what"], each["replacement"], f"{each['count']:,}{seconds}", ", ".join(places))
        )
    table = _table(("Result", "What", "Replaced by", "Uses", "Where"), rows) if rows else ""
    return [f"<h2>Substitutions: {len(rows)}</h2>", table]


def _doctor(report: dict[str, Any]) -> list[str]:
    probes = [*report["lacks"], *report.get("assumptions", []), *report["known_bugs"], *report["common_ops"]]
    rows = [(each["status"], each["name"], each["error"] or "") for each in probes]
    return [
        "<h2>This machine</h2>",
        _definitions(doctor_facts(report)),
        _folded("Missing ops", f"<p>{_text(', '.join(report['missing_ops']))}</p>"),
        _folded("Every probe", _table(("Outcome", "Probe", "Error"), rows)),
    ]
