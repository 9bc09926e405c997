"""Each check's error over its allowance, in program order, as an inline SVG."""

from __future__ import annotations

import math
from html import escape
from typing import Any

WIDTH, LEFT, RIGHT, TOP, ROW = 900, 86, 16, 14, 32
DECADES = range(3, -4, -1)  # the rows, from 1000 times the allowance down to a thousandth
_BOTTOM = TOP + ROW * len(DECADES)  # the row of results that equal the CPU's


def _height(ratio: float) -> float:
    if ratio <= 0:
        return _BOTTOM
    return TOP + ROW * (DECADES[0] - min(max(math.log10(ratio), DECADES[-1]), DECADES[0]))


def _row(y: float, label: str, style: str) -> str:
    line = f'<line class="{style}" x1="{LEFT}" x2="{WIDTH - RIGHT}" y1="{y}" y2="{y}"/>'
    return f'{line}<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{label}</text>'


def plot(points: list[list[Any]], checks: int) -> str:
    parts = [_row(_BOTTOM, "as the CPU", "grid")]
    for decade in DECADES:
        edge = {DECADES[0]: "≥ ", DECADES[-1]: "≤ "}.get(decade, "")
        label = "allowance" if decade == 0 else f"{edge}{10.0**decade:g}×"
        parts.append(_row(_height(10.0**decade), label, "limit" if decade == 0 else "grid"))
    for number, op, ratio in sorted(points, key=lambda point: point[2] > 1):  # wrong ones on top
        x = LEFT + 8 + (WIDTH - LEFT - RIGHT - 16) * number / max(checks - 1, 1)
        style, radius = ("wrong", 5) if ratio > 1 else ("right", 2.5)
        title = f"<title>check {number + 1:,}: {escape(str(op))}, {ratio:g} of its allowance</title>"
        parts.append(f'<circle class="{style}" cx="{x:.1f}" cy="{_height(ratio):.1f}" r="{radius}">{title}</circle>')
    for x, anchor, label in ((LEFT, "start", "first check"), (WIDTH - RIGHT, "end", f"check {checks:,}")):
        parts.append(f'<text x="{x}" y="{_BOTTOM + 24}" text-anchor="{anchor}">{label}</text>')
    label = "The error of each check over its allowance, in program order"
    return f'<svg viewBox="0 0 {WIDTH} {_BOTTOM + 32}" role="img" aria-label="{label}">{"".join(parts)}</svg>'
