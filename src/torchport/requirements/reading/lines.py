"""One requirement as pip accepts it: a name, a URL or a path."""

import dataclasses
import os
import re
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from unearth import Link
from unearth.utils import is_archive_file

from torchport.core.errors import UsageError
from torchport.requirements.decisions import redact
from torchport.requirements.wanted import Wanted, from_requirement

_URL = re.compile(r"[a-z][a-z0-9+]*://|file:|git\+git@", re.IGNORECASE)
_NAMED_URL = re.compile(r"([\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*(.+)")
_EXTRAS = re.compile(r"(.+?)\[([^\]]*)\]")


def is_project_folder(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py", "setup.cfg"))


def parse_requirement(text: str, origin: str, bases: tuple[Path, ...], editable: bool = False) -> Wanted:
    """A relative path is taken from the first of `bases` in which it names a project or a file."""
    try:
        return _parse(text.strip(), origin, bases, editable)
    except (InvalidRequirement, InvalidMarker, InvalidWheelFilename) as error:
        problem = str(error).splitlines()[0]
        if re.fullmatch(r"[\w.-]+=[\w.*]+(=\S+)?", text.strip()):
            problem = "a single = is conda's spelling, and pip's is =="
        raise UsageError(redact(f"{origin}: {text!r} is not a requirement ({problem}). Correct it.")) from None


def _parse(text: str, origin: str, bases: tuple[Path, ...], editable: bool) -> Wanted:
    named = None if _URL.match(text) else _NAMED_URL.fullmatch(text)
    target = named[2] if named else text
    # A URL may hold a semicolon, so a marker after one needs a space beside its own.
    target, *marker = re.split(r"\s+;|;\s" if _URL.match(target) else ";", target, maxsplit=1)
    target, extras = target.strip(), ""
    if not _URL.match(target):
        if with_extras := _EXTRAS.fullmatch(target):
            target, extras = with_extras.groups()
        if not (named or editable or _is_path(target)):
            return from_requirement(text, origin)
        location = _find(target, bases)
    else:
        location = str(Link(target).file_path) if target.startswith("file:") else target
        location = _find(location, bases) if target.startswith("file:") else location

    egg = parse_qs(urlsplit(target).fragment).get("egg", [""])[0]
    wanted = from_requirement(named[1] if named else egg, origin) if named or egg else Wanted("", "", origin)
    filename = os.path.basename(location) if os.path.isabs(location) else Link(location).filename
    return dataclasses.replace(
        wanted,
        name=parse_wheel_filename(filename)[0] if filename.endswith(".whl") else wanted.name,
        text=f"{'-e ' * editable}{text}",
        extras=wanted.extras | {canonicalize_name(extra.strip()) for extra in extras.split(",") if extra.strip()},
        marker=Marker(marker[0].strip()) if marker else None,
        location=location,
        editable=editable,
    )


def _is_path(target: str) -> bool:
    """As in pip, a bare word is a name even if a folder has it too."""
    return target.startswith((".", "~")) or "/" in target or "\\" in target or is_archive_file(target)


def _find(path: str, bases: tuple[Path, ...]) -> str:
    places = [base / os.path.expanduser(path.replace("\\", "/")) for base in bases]
    found = next((place for place in places if place.is_file() or is_project_folder(place)), None)
    return os.path.abspath(found or next((place for place in places if place.exists()), places[0]))
