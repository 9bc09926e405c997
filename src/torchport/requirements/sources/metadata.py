"""What a package says about itself."""

import importlib.metadata
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement
from packaging.utils import canonicalize_name

from torchport.requirements.wanted import Wanted, from_requirement


class Unreadable(Exception):
    """A package could not be fetched, or would not give its metadata."""


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires: tuple[Wanted, ...]
    requires_python: str = ""
    is_compiled: bool = False  # a wheel with machine code, or source that may make one
    folder: Path | None = None  # its unpacked source
    has_cuda_code: bool = False
    # pip's isolated build would fail: its setup.py imports torch, or something else that it does not declare.
    needs_own_build: bool = False
    is_package: bool = True  # False for an application that only lists dependencies
    extras: frozenset[str] | None = None  # None if they are not known


def from_distribution(distribution: importlib.metadata.Distribution) -> Metadata:
    """Read a .dist-info or .egg-info folder."""
    name, version = distribution.metadata["Name"], distribution.version
    if not name:
        raise Unreadable("its metadata has no name")
    tags = [line for line in (distribution.read_text("WHEEL") or "").splitlines() if line.startswith("Tag:")]
    return Metadata(
        canonicalize_name(name),
        version,
        parse_requires(distribution.requires or [], name, version),
        requires_python=distribution.metadata.get_all("Requires-Python", [""])[0],
        is_compiled=any(not tag.strip().endswith("-any") for tag in tags),
        extras=frozenset(map(canonicalize_name, distribution.metadata.get_all("Provides-Extra") or ())),
    )


def parse_requires(lines: list[str], name: str, version: str, strict: bool = False) -> tuple[Wanted, ...]:
    """Unless `strict`, a line that is not valid is passed over, for the installer to judge."""
    requires = []
    for line in lines:
        try:
            requires.append(from_requirement(line, f"required by {name} {version}".strip(), canonicalize_name(name)))
        except InvalidRequirement:
            if strict:
                raise Unreadable(f"{line!r} is not a requirement") from None
    return tuple(requires)
