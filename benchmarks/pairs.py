"""Interleaved measurement, so that drift in the machine's speed hits both sides alike."""

import statistics


def compare(baseline, candidate, rounds, warm_up=True):
    """(baseline, candidate) for each round. Which of them goes first alternates."""
    if warm_up:
        baseline(), candidate()
    return [(baseline(), candidate()) if turn % 2 else (candidate(), baseline())[::-1] for turn in range(rounds)]


def row(work, against, target, pairs, unit="s"):
    ratios = [candidate / baseline for baseline, candidate in pairs]
    ratio, base = statistics.median(ratios), statistics.median(baseline for baseline, _ in pairs)
    low, _, high = statistics.quantiles(ratios, method="inclusive") if len(ratios) > 1 else ratios * 3
    if unit == "s" and base < 1:
        base, unit = (base * 1e6, "µs") if base < 1e-3 else (base * 1e3, "ms")
    verdict = "" if target is None else f"{target:.2f}x" + (", **missed**" if round(ratio, 2) > target else "")
    return f"| {work} | {against} | {base:.4g} {unit} | {ratio:.2f}x | {low:.2f} to {high:.2f} | {verdict} |"
