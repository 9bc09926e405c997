"""One requirement, and all that the user asked for."""

import datetime
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchport.requirements.decisions import Decision

COMMAND_LINE = "command line"
Option = tuple[str, str]  # pip's long flag, and its value or ""


@dataclass(frozen=True)
class Wanted:
    name: str  # canonical; empty for a URL or a path that does not give it
    text: str  # as it was written
    origin: str  # "requirements.txt:3", or the package that requires it
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    marker: Marker | None = None
    location: str = ""  # a URL or an absolute path
    hashes: tuple[str, ...] = ()
    parent: str = ""  # the name of the package that requires it
    editable: bool = False
    is_constraint: bool = False
    is_project: bool = False  # the folder that the user came to run, and not a vendored package
    # It was meant to come from conda, a URL or a dropped index, so the package of this name may be a stranger's.
    from_elsewhere: bool = False

    @property
    def is_local(self) -> bool:
        return os.path.isabs(self.location)

    @property
    def is_exact(self) -> bool:
        return any(part.operator in ("==", "===") and not part.version.endswith("*") for part in self.specifier)

    def line(self) -> str:
        """As pip reads it, without the marker."""
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        if not self.location:
            bounds = sorted(set(map(str, self.specifier)), key=lambda bound: (not bound.startswith(">"), bound))
            return f"{self.name}{extras}{','.join(bounds)}"
        if self.is_local:
            # pip and uv agree on a path with a space or a # only as a URL.
            path = self.location if re.fullmatch(r"[\w./+-]+", self.location) else Path(self.location).as_uri()
            return f"{'-e ' * self.editable}{path}{extras}"
        if not self.name:
            return self.location
        return f"{self.name}{extras} @ {self.location}"


@dataclass
class Request:
    """What the command line and the files that it names ask for."""

    wanted: list[Wanted] = field(default_factory=list)
    options: list[tuple[Option, str]] = field(default_factory=list)  # each with its origin
    variables: dict[str, str] = field(default_factory=dict)  # those that were expanded
    decisions: list[Decision] = field(default_factory=list)  # about lines that hold no requirement for pip
    last_commit: datetime.date | None = None  # of the projects that were named, if git knows one


def without_stray_stars(text: str) -> str:
    """Older projects write bounds such as ">=1.7.*", which pip once accepted."""
    return re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", text)


def from_requirement(text: str, origin: str, parent: str = "") -> Wanted:
    """Parse a standard requirement. Raises InvalidRequirement."""
    parsed = Requirement(without_stray_stars(text))
    shown = re.sub(r"\s+", " ", text.partition(";")[0].strip())
    extras = frozenset(map(canonicalize_name, parsed.extras))
    name = canonicalize_name(parsed.name)
    return Wanted(name, shown, origin, parsed.specifier, extras, parsed.marker, parsed.url or "", parent=parent)
