"""Which releases of a package a machine can use, and the nearest that it can if a pin allows none."""

import functools
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from torchport.core.releases import OLDEST_TORCH, release_name
from torchport.requirements import known
from torchport.requirements.index import Index, Release
from torchport.requirements.machine import Machine
from torchport.requirements.sources.metadata import Metadata, Unreadable
from torchport.requirements.sources.reader import MetadataReader
from torchport.requirements.wanted import Wanted

SUPPORTED_TORCH = SpecifierSet(f">={release_name(OLDEST_TORCH)}")


class Releases:
    def __init__(self, index: Index, machine: Machine, reader: MetadataReader) -> None:
        self._index, self._machine, self._reader = index, machine, reader
        self.published = functools.cache(self._published)
        self.within = functools.cache(self._within)
        self.matching = functools.cache(self._matching)
        self.obstacle = functools.cache(self._obstacle)
        self.has_compiled_wheel = functools.cache(self._has_compiled_wheel)

    def _published(self, name: str) -> list[Release]:
        """The installed release, and then the index's from the newest down."""
        try:
            installed = [Release(name, Version(self._machine.installed[name].version), is_installed=True)]
        except (KeyError, InvalidVersion):
            installed = []
        return [*installed, *self._index.releases(name)]

    def _within(self, name: str, specifier: SpecifierSet) -> list[Release]:
        return [release for release in self.published(name) if specifier.contains(release.version, prereleases=True)]

    def _matching(self, name: str, specifier: SpecifierSet) -> list[Release]:
        """Those that the installer would consider, in its order: a yanked release or a pre-release only if it must."""
        is_exact = any(part.operator.startswith("==") and "*" not in part.version for part in specifier)
        found = [release for release in self.within(name, specifier) if is_exact or not release.is_yanked]
        if specifier.prereleases or self._index.allows_prereleases:
            return found
        return [release for release in found if release.is_installed or not release.version.is_prerelease] or found

    def any_usable(self, releases: Iterable[Release]) -> bool:
        return any(not self.obstacle(release) for release in releases)

    def can_meet(self, wanted: Wanted) -> bool:
        return self.any_usable(self.matching(wanted.name, wanted.specifier))

    def metadata(self, release: Release) -> Metadata:
        """A release that cannot be read counts as one without requirements; the installer reads it again."""
        try:
            return self._reader.of_release(release)
        except Unreadable:
            return Metadata(release.name, str(release.version), ())

    def requires(self, release: Release) -> list[Wanted]:
        """Its requirements by name on this machine, without extras."""
        return [each for each in self.metadata(release).requires if not each.location and self._machine.wants(each)]

    def is_compiled_wheel(self, release: Release) -> bool:
        return self.metadata(release).is_compiled if release.is_installed else release.is_compiled_wheel

    def _has_compiled_wheel(self, name: str) -> bool:
        return any(release.is_compiled_wheel for release in self.published(name))

    def _obstacle(self, release: Release) -> str:
        """Why the machine cannot use this release, or nothing."""
        record, title = known.record_of(release.name), f"{release.name} {release.version}"
        if release.name == "torch" and release.version.release < OLDEST_TORCH:
            return f"torchport needs torch {release_name(OLDEST_TORCH)} or later."
        if record and record.oldest_portable and release.version < Version(record.oldest_portable):
            return f"releases before {record.oldest_portable} need CUDA."
        if not (release.is_installed or release.wheel or self._is_worth_building(release)):
            return f"{title} has no wheel for {self._machine}."
        if release.name != "torch" and self.is_compiled_wheel(release):
            # Machine code that was linked against one torch does not load beside another.
            for wanted in self.requires(release):
                if wanted.name == "torch" and not self.can_meet(wanted):
                    return f"{title} is compiled for torch{wanted.specifier}."
        if record and record.checks_requirements:
            for wanted in self.requires(release):
                if self.published(wanted.name) and not self.can_meet(wanted):
                    return f"{title} insists on {wanted.text}, of which no release suits {self._machine}."
        return ""

    def _is_worth_building(self, release: Release) -> bool:
        """Pure Python always is. Old compiled code rarely builds, so it is tried only if no release has a wheel."""
        if release.sdist is None:
            return False
        if self.has_compiled_wheel(release.name):
            return not release.has_compiled_wheels and not self.metadata(release).is_compiled
        later = (each for each in self.published(release.name) if each.version > release.version)
        return not (release.has_compiled_wheels and any(each.wheel for each in later))

    def nearest(self, pinned: Version, among: Iterable[Release]) -> SpecifierSet | None:
        """From the first usable release after `pinned` to the end of its major series; or else the last before."""
        finals = sorted((each for each in among if not each.is_yanked), key=lambda each: each.version)
        finals = [each for each in finals if not each.version.is_prerelease] or finals
        if later := next((each for each in finals if each.version >= pinned and not self.obstacle(each)), None):
            if later.name == "torch":
                return SUPPORTED_TORCH
            version, record = later.version, known.record_of(later.name)
            # Such a library changes its interface and its requirements in every minor release.
            is_narrow = record is not None and record.checks_requirements
            # A project that pins a .dev version follows the interface of that very series.
            is_same_series = pinned.is_devrelease and pinned.release[:2] == version.release[:2]
            is_narrow |= is_same_series and not self.is_compiled_wheel(later)
            end = f"{version.major}.{version.minor + 1}" if is_narrow else f"{version.major + 1}"
            return SpecifierSet(f">={version.public},<{f'{version.epoch}!' if version.epoch else ''}{end}")
        earlier = next((each for each in finals[::-1] if not self.obstacle(each)), None)
        return SpecifierSet(f"<={earlier.version.public}") if earlier else None
