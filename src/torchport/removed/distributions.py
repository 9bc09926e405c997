"""The parts of `pkg_resources` that deal with versions and installed packages, on `importlib.metadata`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from importlib import metadata
from typing import Any

# Programs reach these as attributes of `pkg_resources.packaging`.
import packaging.markers
import packaging.requirements
import packaging.specifiers
import packaging.utils
import packaging.version

parse_version = packaging.version.Version


class ResolutionError(Exception):
    pass


class DistributionNotFound(ResolutionError):
    def __init__(self, req: Requirement, requirers: set[str] | None = None) -> None:
        super().__init__(req, requirers)
        self.req, self.requirers = req, requirers

    def __str__(self) -> str:
        return f"{self.req} is not installed"


class VersionConflict(ResolutionError):
    def __init__(self, dist: Distribution, req: Requirement) -> None:
        super().__init__(dist, req)
        self.dist, self.req = dist, req

    def __str__(self) -> str:
        return f"{self.req} is required, and {self.dist} is installed"


def _with_hyphens(name: str) -> str:
    return re.sub(r"[-_]+", "-", name)


class Requirement(packaging.requirements.Requirement):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.unsafe_name, self.project_name = self.name, _with_hyphens(self.name)
        self.key = self.project_name.lower()
        self.specs = [(each.operator, each.version) for each in self.specifier]

    @staticmethod
    def parse(text: str) -> Requirement:
        (requirement,) = parse_requirements(text)
        return requirement

    def __contains__(self, item: Any) -> bool:
        if isinstance(item, Distribution):
            return item.key == self.key and item.version in self
        return self.specifier.contains(item, prereleases=True)


class Distribution:
    def __init__(self, found: metadata.Distribution) -> None:
        self._found = found
        self.project_name, self.version = _with_hyphens(found.name), found.version
        self.key, self.location = self.project_name.lower(), str(found.locate_file(""))

    @property
    def parsed_version(self) -> packaging.version.Version:
        return parse_version(self.version)

    def requires(self, extras: Iterable[str] = ()) -> list[Requirement]:
        wanted = [{"extra": extra} for extra in ("", *extras)]
        listed = map(Requirement, self._found.requires or ())
        return [each for each in listed if each.marker is None or any(map(each.marker.evaluate, wanted))]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Distribution) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __str__(self) -> str:
        return f"{self.project_name} {self.version}"

    def __repr__(self) -> str:
        return f"{self} ({self.location})"


class _WorkingSet:
    @property
    def by_key(self) -> dict[str, Distribution]:
        installed: dict[str, Distribution] = {}
        for each in map(Distribution, (found for found in metadata.distributions() if found.name)):
            installed.setdefault(each.key, each)  # the first on `sys.path` is the one that imports find
        return installed

    def __iter__(self) -> Iterator[Distribution]:
        return iter(self.by_key.values())


working_set = _WorkingSet()


class _EntryPoint:
    def __init__(self, found: metadata.EntryPoint) -> None:
        self.name, self.module_name = found.name, found.module
        self.attrs = tuple(found.attr.split(".")) if found.attr else ()
        self.dist = Distribution(found.dist) if found.dist else None
        self.load = self.resolve = found.load


def iter_entry_points(group: str, name: str | None = None) -> Iterator[_EntryPoint]:
    return (_EntryPoint(each) for each in metadata.entry_points(group=group) if name in (None, each.name))


def parse_requirements(strs: str | Iterable[Any]) -> Iterator[Requirement]:
    text = "\n".join(line.partition(" #")[0].strip() for line in _lines(strs))
    return (Requirement(line) for line in text.replace("\\\n", "").splitlines())


def _lines(strs: str | Iterable[Any]) -> Iterator[str]:
    if isinstance(strs, str):
        yield from (line for line in map(str.strip, strs.splitlines()) if line and not line.startswith("#"))
    else:
        for each in strs:
            yield from _lines(each)


def get_distribution(dist: str | Requirement | Distribution) -> Distribution:
    if isinstance(dist, Distribution):
        return dist
    requirement = Requirement.parse(dist) if isinstance(dist, str) else dist
    if not isinstance(requirement, Requirement):  # Lightning 1.5 passes a module, and catches this
        raise TypeError(f"expected a name, a Requirement or a Distribution, not {dist!r}")
    try:
        installed = Distribution(metadata.distribution(requirement.name))
    except metadata.PackageNotFoundError:
        raise DistributionNotFound(requirement) from None
    if installed.version not in requirement:
        raise VersionConflict(installed, requirement)
    return installed


def require(*requirements: str | Iterable[str]) -> list[Distribution]:
    """The named packages and all that they depend on, each checked against the version asked for."""
    waiting = [each for each in parse_requirements(requirements) if each.marker is None or each.marker.evaluate()]
    found: dict[str, Distribution] = {}
    for requirement in waiting:  # which grows
        installed = get_distribution(requirement)
        found.setdefault(installed.key, installed)
        waiting.extend([each for each in installed.requires(requirement.extras) if each not in waiting])
    return list(found.values())
