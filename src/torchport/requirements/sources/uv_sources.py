"""`[tool.uv.sources]`, which says that a dependency is not the index's package of that name."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name

from torchport.requirements.sources.metadata import Metadata, Unreadable
from torchport.requirements.toml_files import read_toml
from torchport.requirements.wanted import Wanted


def with_uv_sources(metadata: Metadata, folder: Path) -> Metadata:
    # A workspace's members inherit its sources. Each path is relative to the file that gives it.
    members = list(_workspace(folder))
    bases = (members[0], folder) if folder in members else (folder,)
    sources = {
        str(canonicalize_name(name)): (value if isinstance(value, list) else [value], base)
        for base in bases
        for name, value in _settings(base).get("sources", {}).items()
        if canonicalize_name(name) != metadata.name
    }
    requires: list[Wanted] = []
    for wanted in metadata.requires:
        entries, base = sources.get(wanted.name, ([], folder))
        requires += [_from_source(wanted, entry, base) for entry in entries]
        # A source whose marker holds wins over the bare name.
        if all("marker" in entry or "extra" in entry for entry in entries):
            requires.append(wanted)
    return dataclasses.replace(metadata, requires=tuple(requires))


def _from_source(wanted: Wanted, entry: dict[str, Any], folder: Path) -> Wanted:
    conditions = [wanted.marker, entry.get("marker"), f"extra == '{entry['extra']}'" if "extra" in entry else ""]
    text = " and ".join(f"({condition})" for condition in conditions if condition)
    try:
        marker = Marker(text) if text else None
    except InvalidMarker:
        raise Unreadable(f"the marker of {wanted.name} in [tool.uv.sources] is not valid") from None
    location = _location(wanted.name, entry, folder) or wanted.location
    if not os.path.isabs(location) and re.search(r"^-|\s", location):
        raise Unreadable(f"the source of {wanted.name} in [tool.uv.sources] is not a URL")
    return dataclasses.replace(wanted, marker=marker, location=location, from_elsewhere="index" in entry)


def _location(name: str, entry: dict[str, Any], folder: Path) -> str:
    inside = f"#subdirectory={entry['subdirectory']}" if "subdirectory" in entry else ""
    if "git" in entry:
        revision = entry.get("rev") or entry.get("tag") or entry.get("branch")
        return f"git+{entry['git'].removeprefix('git+')}{f'@{revision}' if revision else ''}{inside}"
    if "url" in entry:
        return f"{entry['url']}{inside}"
    if "path" in entry:
        return os.path.abspath(folder / entry["path"])
    if not entry.get("workspace"):
        return ""
    for member in _workspace(folder):
        if canonicalize_name(read_toml(member / "pyproject.toml").get("project", {}).get("name", "")) == name:
            return str(member)
    return str(folder / name)  # reported as absent, if anything asks for it


def _workspace(folder: Path) -> Iterator[Path]:
    """The root of the nearest workspace, and then its members."""
    for root in (folder, *folder.parents):
        if (workspace := _settings(root).get("workspace")) is not None:
            yield root
            for pattern in workspace.get("members", ()):
                yield from sorted(path.parent for path in root.glob(f"{pattern}/pyproject.toml"))
            return


def _settings(folder: Path) -> dict[str, Any]:
    return dict(read_toml(folder / "pyproject.toml").get("tool", {}).get("uv", {}))
