"""Holds what a project left unbounded to the major series that its authors can have seen."""

import datetime
from collections.abc import Callable, Iterator, Mapping, Sequence

from packaging.specifiers import SpecifierSet

from torchport.requirements import known
from torchport.requirements.decisions import Action, Decision
from torchport.requirements.planning.pins import MAX_RELEASES_TRIED, Ask, allowed_releases
from torchport.requirements.planning.usable import Releases
from torchport.requirements.planning.verdicts import Verdict
from torchport.requirements.wanted import COMMAND_LINE, Wanted

_ORIGIN = "for the project's age"
_FIRST_YEAR = 2000  # a greater major number is a date, and says nothing about the interface

Verdicts = dict[str, Verdict]


def hold_to_period(
    verdicts: Verdicts, survey_with: Callable[[Sequence[Wanted]], Verdicts], releases: Releases, day: datetime.date
) -> tuple[list[Wanted], Verdicts]:
    """The upper bounds to add, and the verdicts under them. A bound gives way to a requirement that it contradicts."""
    bounds = list(_candidates(verdicts, releases, day))
    while bounds:
        bounded = survey_with(bounds)
        kept = [bound for bound in bounds if bound.name in bounded and _holds(bound, bounded, verdicts, releases)]
        if kept == bounds and (harmed := _harmed(bounded, verdicts, releases)):
            causes = _causes(harmed, bounded, verdicts)
            kept = [bound for bound in bounds if bound.name not in causes]
            if kept == bounds:  # a bound can also do harm by holding back a package that needs it
                kept = [bound for bound in bounds if not causes & _askers(bounded[bound.name])]
            kept = [] if kept == bounds else kept
        if kept == bounds:
            return bounds, bounded
        bounds = kept
    return [], verdicts


def explain(bounds: Sequence[Wanted], day: datetime.date, bounded: Verdicts, earlier: Verdicts) -> Decision:
    reason = (
        f"later series came out after the project's last commit ({day}), and may have changed what it uses."
        " To get the newest of one, add its name to the command."
    )
    displaced = (earlier[name].release for name in bounded if _is_displaced(name, bounded, earlier))
    if titles := ", ".join(f"{release.name} {release.version}" for release in displaced if release):
        reason += f" The older releases make the installer replace the installed {titles}."
    return Decision(Action.ADDED, ", ".join(sorted(bound.text for bound in bounds)), _ORIGIN, reason)


def _candidates(verdicts: Verdicts, releases: Releases, day: datetime.date) -> Iterator[Wanted]:
    for name, verdict in verdicts.items():
        release = verdict.release
        if release is None or release.is_installed or _follows_torch(verdict, releases):
            continue
        if any(ask.wanted.origin == COMMAND_LINE or ask.is_lifted or ask.wanted.is_exact for ask in verdict.asks):
            continue
        if not any(_is_from_old_code(ask, verdicts) for ask in verdict.asks):
            continue
        bound = _series_on(day, name, releases)
        is_newer = bound is not None and not bound.contains(release.version, prereleases=True)
        if bound is not None and is_newer and releases.any_usable(releases.matching(name, bound)):
            yield Wanted(name, f"{name}{bound}", _ORIGIN, bound, is_constraint=True)


def _follows_torch(verdict: Verdict, releases: Releases) -> bool:
    assert verdict.release is not None
    needs_torch = any(wanted.name == "torch" for wanted in releases.requires(verdict.release))
    return verdict.release.name == "torch" or (needs_torch and verdict.release.is_compiled_wheel)


def _is_from_old_code(ask: Ask, verdicts: Mapping[str, Verdict]) -> bool:
    """Whether the project asks, or a release that it pins. An unpinned package has kept up with what it needs."""
    if ask.wanted.is_constraint:
        return False
    parent = verdicts.get(ask.wanted.parent)
    return parent is None or parent.source is not None or any(each.written.is_exact for each in parent.asks)


def _series_on(day: datetime.date, name: str, releases: Releases) -> SpecifierSet | None:
    """Up to the end of the series that was the newest on that day."""
    files = ((each.version, each.wheel or each.sdist) for each in releases.matching(name, SpecifierSet()))
    then = [version for version, link in files if link and link.upload_time and link.upload_time.date() <= day]
    if not then or (version := max(then)).major >= _FIRST_YEAR or version.epoch:
        return None
    record = known.record_of(name)
    if record and record.breaks_in_minor_releases:
        return SpecifierSet(f"<{version.major}.{version.minor + 1}")
    return SpecifierSet(f"<{version.major + 1}")


def _holds(bound: Wanted, bounded: Verdicts, earlier: Verdicts, releases: Releases) -> bool:
    """Whether a release under the bound meets all that asks for it, with no pin lifted for its sake."""
    verdict = bounded[bound.name]
    if (release := verdict.release) is None or any(ask.is_lifted for ask in verdict.asks):
        return False
    if not all(ask.wanted.specifier.contains(release.version, prereleases=True) for ask in verdict.asks):
        return False
    needs = (each for each in releases.requires(release) if each.name in bounded)
    return all(_is_met(wanted, bounded[wanted.name], earlier.get(wanted.name)) for wanted in needs)


def _is_met(wanted: Wanted, verdict: Verdict, earlier: Verdict | None) -> bool:
    """Whether a requirement of an older release is met, or was beyond the machine's reach without the bound too."""
    if verdict.release is None:
        return earlier is not None or not verdict.is_left_out
    return wanted.specifier.contains(verdict.release.version, prereleases=True)


def _harmed(bounded: Verdicts, earlier: Verdicts, releases: Releases) -> set[str]:
    """What the bounds make unresolvable, at any depth, and an installed torch that they displace."""
    names = {name for name in bounded if _is_stuck(name, bounded, releases)}
    names = {name for name in names if not (name in earlier and _is_stuck(name, earlier, releases))}
    return names | {"torch"} if _is_displaced("torch", bounded, earlier) else names


def _is_stuck(name: str, verdicts: Verdicts, releases: Releases) -> bool:
    """Whether a requirement is unmet, and the installer cannot avoid it with another release of what asks."""
    verdict = verdicts[name]

    def is_met(wanted: Wanted) -> bool:
        if verdict.release is None:
            return releases.can_meet(wanted)
        return wanted.specifier.contains(verdict.release.version, prereleases=True)

    def can_avoid(parent: str) -> bool:
        if parent not in verdicts or verdicts[parent].release is None:
            return False
        others = allowed_releases(verdicts[parent].asks, parent, releases)[:MAX_RELEASES_TRIED]
        usable = (each for each in others if not releases.obstacle(each))
        return any(all(is_met(need) for need in releases.requires(each) if need.name == name) for each in usable)

    if verdict.is_left_out or verdict.source:
        return False
    return any(not is_met(ask.wanted) and not can_avoid(ask.wanted.parent) for ask in verdict.asks)


def _is_displaced(name: str, bounded: Verdicts, earlier: Verdicts) -> bool:
    before, after = earlier[name].release if name in earlier else None, bounded[name].release
    return before is not None and after is not None and before.is_installed and not after.is_installed


def _causes(harmed: set[str], bounded: Verdicts, earlier: Verdicts) -> set[str]:
    """The harmed packages, and those that lead to them through a requirement that the bounds brought in."""
    causes, waiting = set(), list(harmed)
    while waiting:
        if (name := waiting.pop()) in causes or name not in bounded:
            continue
        causes.add(name)
        before = earlier.get(name, Verdict(()))
        known_asks = {(ask.wanted.parent, ask.wanted.specifier) for ask in before.asks}
        for wanted in (ask.wanted for ask in bounded[name].asks):
            is_met = before.release is not None and wanted.specifier.contains(before.release.version, prereleases=True)
            if not is_met and (wanted.parent, wanted.specifier) not in known_asks:
                waiting.append(wanted.parent)
    return causes


def _askers(verdict: Verdict) -> set[str]:
    return {ask.wanted.parent for ask in verdict.asks}
