"""Lifts the pins of one package that the machine cannot meet, and foresees the release that the installer will take."""

import dataclasses
import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from torchport.requirements import known
from torchport.requirements.decisions import Action, Decision
from torchport.requirements.index import Release
from torchport.requirements.planning.usable import Releases
from torchport.requirements.wanted import Wanted

# How many releases are read in search of one that agrees with the project's pins. Of a package that has more, only the
# last of each minor series is.
MAX_RELEASES_TRIED = 100


class Ask(NamedTuple):
    """A requirement on its way through planning."""

    written: Wanted
    wanted: Wanted  # what is to be asked for now
    decision: Decision | None = None  # if the two differ

    @property
    def is_lifted(self) -> bool:
        return self.decision is not None and self.decision.action is Action.LIFTED

    def lifted(self, specifier: SpecifierSet, reason: str) -> "Ask":
        wanted = dataclasses.replace(self.wanted, specifier=specifier, hashes=())
        reason = f"{self.decision.reason} {reason}" if self.decision else reason
        return Ask(
            self.written, wanted, Decision(Action.LIFTED, self.written.text, wanted.origin, reason, wanted.line())
        )


def may_be_a_strangers(wanted: Wanted, releases: Releases) -> bool:
    """The same name is taken for the same project only if the catalog says so, or the version is there too."""
    if not wanted.from_elsewhere or known.is_makers_name(wanted.name):
        return False
    pinned = _pinned_version(wanted, ())
    # A .dev version was installed from the repository, and only its series is ever published.
    series = (each.version.release[:2] == pinned.release[:2] for each in releases.published(wanted.name))
    return not releases.matching(wanted.name, wanted.specifier) and not (pinned.is_devrelease and any(series))


def lift_if_unusable(ask: Ask, releases: Releases) -> Ask:
    wanted = ask.wanted
    if releases.can_meet(wanted) or wanted.name in sys.stdlib_module_names or may_be_a_strangers(wanted, releases):
        return ask
    matching, published = releases.matching(wanted.name, wanted.specifier), releases.published(wanted.name)
    pinned = _pinned_version(wanted, matching)
    # A version beyond the newest is a slip, or a private build. Another release is no answer to either.
    if not matching and not wanted.from_elsewhere and not any(each.version > pinned for each in published):
        return ask
    if (specifier := releases.nearest(pinned, published)) is None:
        return ask
    newest = max(matching, key=lambda each: each.version, default=None)
    return ask.lifted(specifier, releases.obstacle(newest) if newest else "the index has no such release.")


def allowed_releases(asks: Iterable[Ask], name: str, releases: Releases) -> list[Release]:
    """Those that meet the asks. One that contradicts the earlier ones is passed over."""
    allowed = releases.published(name)
    for ask in asks:
        allowed = _narrowed(allowed, ask, releases) or allowed
    return allowed


def reconcile(asks: Sequence[Ask], binding: Set[str], releases: Releases) -> tuple[list[Ask], list[Release]]:
    """Lift the asks that contradict a change of ours, and return all with the releases that they allow.

    `binding` names the packages that torchport needs, lifts or supplies: their requirements win. Any other conflict
    is the project's own, and is left to the installer, which may find another release of the package that asks.
    """

    def rank(ask: Ask) -> tuple[bool, ...]:
        return ask.is_lifted, ask.wanted.parent not in binding, bool(ask.wanted.parent)

    allowed = releases.published(asks[0].wanted.name)
    settled: list[Ask] = []
    together = SpecifierSet()
    for ask in sorted(asks, key=rank):
        if not releases.any_usable(_narrowed(allowed, ask, releases)):
            own = releases.matching(ask.wanted.name, ask.wanted.specifier)
            rivals = (each for each in settled if not releases.any_usable(_narrowed(own, each, releases)))
            rival = next((each for each in rivals if ask.is_lifted or each.wanted.parent in binding), None)
            can_lift = own and ask.wanted.name != "torch"
            if rival and can_lift and (specifier := releases.nearest(_pinned_version(ask.wanted, own), allowed)):
                ask = ask.lifted(specifier, f"it contradicts {rival.wanted.line()} ({rival.wanted.origin}).")
        if releases.any_usable(narrowed := _narrowed(allowed, ask, releases)):
            allowed, together = narrowed, together & ask.wanted.specifier
        settled.append(ask)
    considered = releases.matching(asks[0].wanted.name, together)
    return settled, considered if releases.any_usable(considered) else allowed


def foresee(
    allowed: Sequence[Release], limits: Sequence[Mapping[str, Set[Version]]], releases: Releases, is_lifted: bool
) -> Release | None:
    """The first usable release whose requirements fit the first of `limits` that any release fits."""

    def fits(release: Release, limit: Mapping[str, Set[Version]]) -> bool:
        return all(
            any(each.version in limit[wanted.name] for each in releases.matching(wanted.name, wanted.specifier))
            for wanted in releases.requires(release)
            if wanted.name in limit and wanted.specifier and releases.can_meet(wanted)
        )

    def first_usable(among: Iterable[Release]) -> Release | None:
        return next((release for release in among if not releases.obstacle(release)), None)

    best = first_usable(allowed)
    if best is None or (best.name == "torch" and best.is_installed):
        return best
    # Only a compiled package has a release for each torch. Any other is not held back to suit the installed one.
    for limit in limits if releases.is_compiled_wheel(best) else limits[-1:]:
        groups: Iterable[Iterable[Release]] = ([release] for release in allowed)
        if len(allowed) > MAX_RELEASES_TRIED:
            groups = (
                group
                for _, group in itertools.groupby(allowed, lambda each: (each.is_installed, each.version.release[:2]))
            )
        tried = itertools.islice(filter(None, map(first_usable, groups)), MAX_RELEASES_TRIED)
        if fitting := next((release for release in tried if fits(release, limit)), None):
            return fitting
    # Nothing fits, so some pins must give way. The oldest release asks the least of them.
    return first_usable(allowed[::-1]) if is_lifted and best.name != "torch" else best


def _narrowed(allowed: Sequence[Release], ask: Ask, releases: Releases) -> list[Release]:
    within = {release.version for release in releases.within(ask.wanted.name, ask.wanted.specifier)}
    return [release for release in allowed if release.version in within]


def _pinned_version(wanted: Wanted, matching: Sequence[Release]) -> Version:
    """The release that the project's authors had, as far as the requirement tells."""
    if matching:
        return max(release.version for release in matching)
    try:
        return max((Version(part.version.removesuffix(".*")) for part in wanted.specifier), default=Version("0"))
    except InvalidVersion:  # after ===
        return Version("0")
