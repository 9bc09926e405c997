"""Findings and the coverage of a verification, in words."""

from __future__ import annotations

from collections import Counter
from typing import Any

from torchport.core.releases import untested_notice

MAX_FINDINGS = 10
MAX_UNCHECKED = 6
_STAGES = {
    "backward": "in the backward pass of",
    "backward, forward unseen": "in the backward pass started at",
}


def summary_lines(report: dict[str, Any]) -> list[str]:
    findings = report.get("findings") or []
    lines = [_plural(len(findings), "wrong result") + ":"] if findings else []
    for finding in findings[:MAX_FINDINGS]:
        lines.append(f"  {finding['op']} {whereabouts(finding)}")
        lines += [f"    {label}: {text}" if label else f"    {text}" for label, text in details(finding)]
    if len(findings) > MAX_FINDINGS:
        lines.append(f"  and {len(findings) - MAX_FINDINGS} more")
    if findings:
        advice = "" if any(each.get("healed") is not None for each in findings) else "; --heal works round them"
        lines.append(f"--report FILE.html has a reproducer for each{advice}.")
    if report.get("verification"):
        total = combined(report["verification"])
        lines.append(coverage_sentence(total, bool(findings)))
        lines += [f"  not checked: {count:,}x {op}: {why}" for (op, why), count in total["unchecked"][:MAX_UNCHECKED]]
        if (more := len(total["unchecked"]) - MAX_UNCHECKED) > 0:
            lines.append(f"  not checked: {more} more kinds; --report FILE lists them all")
        lines += [f"  not checked: {each}" for each in total["blind_spots"]]
    return [_printable(line) for line in lines]


def headline(finding: dict[str, Any]) -> str:
    """For the moment at which it is found."""
    return _printable(f"wrong result: {finding['op']} {whereabouts(finding)}: {finding['message']}")


def _printable(line: str) -> str:
    """A path or a module's name must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def whereabouts(finding: dict[str, Any]) -> str:
    if not finding.get("file"):
        return f"in the probe {finding['probe']}" if finding.get("probe") else "inside torch"
    return f"{_STAGES.get(finding.get('stage', ''), 'at')} {finding['file']}:{finding.get('line')}"


def details(finding: dict[str, Any]) -> list[tuple[str, str]]:
    """What a finding says, as labelled texts."""
    bug, count = finding.get("known_bug"), finding.get("count", 1)
    message = finding.get("message") and f"{finding['message']}{f' ({count:,} calls)' * (count > 1)}"
    start = f" (from index {finding['index']})" if finding.get("index") else ""
    rows = [
        ("", message),
        ("source", finding.get("source")),
        ("module", finding.get("module")),
        ("expected", finding.get("expected") is not None and _values(finding["expected"]) + start),
        ("actual", finding.get("actual") is not None and _values(finding["actual"])),
        ("arguments", "; ".join(finding.get("arguments") or [])),
        ("trigger", finding.get("trigger")),
        ("resembles", bug and f"{bug['id']}: {bug['summary']} ({bug['link']})"),
        ("healed by", finding.get("cure")),
        ("NOT HEALED", finding.get("healed") is False and "the program went on with the wrong result"),
    ]
    return [(label, str(text)) for label, text in rows if text]


def _values(values: Any) -> str:
    if not isinstance(values, list):
        return str(values)
    return ", ".join(f"{each:.8g}" if isinstance(each, float) else str(each) for each in values)


def combined(processes: list[dict[str, Any]]) -> dict[str, Any]:
    """The coverage of all processes together."""
    names = ("calls", "checked", "checked_in_part", "repeats", "seconds")
    total: dict[str, Any] = {name: sum(each.get(name, 0) for each in processes) for name in names}
    watched = sum(each.get("seconds", 0) * each.get("share_watched", 1) for each in processes)
    unchecked: Counter[tuple[str, str]] = Counter()
    for process in processes:
        unchecked.update({(each["op"], each["reason"]): each["count"] for each in process.get("unchecked", [])})
    spots = sorted({spot for each in processes for spot in each.get("blind_spots", [])})
    if cut_short := sum(bool(each.get("calls")) and not each.get("finished", True) for each in processes):
        subject = "a process that was" if cut_short == 1 else f"{cut_short:,} processes that were"
        spots.append(f"the last calls of {subject} killed, crashed or still running")
    return {
        **total,
        "share_watched": watched / total["seconds"] if total["seconds"] else 1.0,
        "unchecked": unchecked.most_common(),
        "blind_spots": spots,
    }


def coverage_sentence(total: dict[str, Any], has_findings: bool) -> str:
    if not total["calls"] and not has_findings:
        return "nothing was verified: no op was seen on a device other than the CPU"
    if not total["checked"] and not has_findings:
        return f"nothing was verified: none of the {_plural(total['calls'], 'op call')} seen could be checked"
    parts = [f"checked {total['checked']:,} of the {_plural(total['calls'], 'op call')} watched"]
    parts += [f"{total['checked_in_part']:,} of them in part"] * bool(total["checked_in_part"])
    parts += [f"{total['repeats']:,} repeated a kind already checked"] * bool(total["repeats"])
    is_whole = total["checked"] - total["checked_in_part"] == total["calls"] and total["share_watched"] >= 1
    opening = "no wrong result: " if is_whole and not total["blind_spots"] else "no wrong result in what was checked: "
    percent = int(total["share_watched"] * 100 + 1e-9)
    return f"{'' if has_findings else opening}{', '.join(parts)}; watched {percent or 'under 1'}% of the time"


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def doctor_facts(report: dict[str, Any]) -> list[tuple[str, str]]:
    """What `doctor` learnt besides its findings, as labelled texts."""
    machine, missing = report["machine"], report["missing_ops"]
    memory = f", {machine['memory_gib']} GiB" if "memory_gib" in machine else ""
    rows = [
        ("machine", f"{machine['chip']} ({machine['device']}){memory}, {machine['os']}"),
        ("software", f"torch {machine['torch']}, Python {machine['python']}, torchport {machine['torchport']}"),
        ("lacks", ", ".join(each["name"] for each in report["lacks"]) or "nothing that was tried"),
        ("missing ops", f"{len(missing)} overloads" + " (`torchport run` fills them in)" * bool(missing)),
    ]
    if notice := untested_notice(machine["torch"]):
        rows.insert(2, ("untested", notice))
    rows += _assumption_facts(report.get("assumptions", []))
    for label, probes in (("known bugs", report["known_bugs"]), ("common ops", report["common_ops"])):
        if probes:
            rows.append((label, _tally(probes)))
        for status in ("wrong", "crashed", "hung", "refused"):
            names = [each["name"] for each in probes if each["status"] == status]
            most = len(names) if probes is report["known_bugs"] else MAX_UNCHECKED
            if names:
                more = f"; and {len(names) - most} more" if len(names) > most else ""
                rows.append((f"  {status}", "; ".join(names[:most]) + more))
    return rows


def _tally(probes: list[dict[str, Any]]) -> str:
    counts = Counter(each["status"] for each in probes)
    return f"{len(probes)} probes: " + ", ".join(f"{count} {status}" for status, count in counts.items())


def _assumption_facts(probes: list[dict[str, Any]]) -> list[tuple[str, str]]:
    rows = [("assumptions", _tally(probes))] if probes else []
    for each in probes:
        if each["status"] != "confirmed":
            answer = {True: "true here", False: "false here", None: each["error"] or "not tested"}[each["seen"]]
            rows.append((f"  {each['status']}", f"{each['claim']}: {answer}"))
    return rows
