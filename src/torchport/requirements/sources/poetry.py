"""Poetry's table of dependencies, as standard requirements."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

Table = dict[str, Any]


def requirements(poetry: Table, folder: Path) -> Iterator[str]:
    for name, value in poetry.get("dependencies", {}).items():
        for entry in value if isinstance(value, list) else [value]:
            table = {"version": entry} if isinstance(entry, str) else entry
            extras = [extra for extra, names in poetry.get("extras", {}).items() if name in names]
            if name != "python" and (extras or not table.get("optional")):
                yield _requirement(name, table, extras if table.get("optional") else [], folder)


def _requirement(name: str, table: Table, in_extras: list[str], folder: Path) -> str:
    if "git" in table:
        revision = table.get("rev") or table.get("tag") or table.get("branch")
        target = f" @ git+{table['git']}" + (f"@{revision}" if revision else "")
        target += f"#subdirectory={table['subdirectory']}" if "subdirectory" in table else ""
    elif "url" in table or "path" in table:
        target = f" @ {table.get('url') or (folder / table['path']).resolve().as_uri()}"
    else:
        target = specifier(table.get("version", "*"))
    pythons = (
        " and ".join(f"python_full_version {operator} '{version}'" for operator, version in _bounds(alternative))
        for alternative in table.get("python", "*").split("||")
    )
    markers = [
        table.get("markers"),
        " or ".join(filter(None, pythons)),
        f"sys_platform == '{table['platform']}'" if "platform" in table else "",
        " or ".join(f"extra == '{extra}'" for extra in in_extras),
    ]
    marker = " and ".join(f"({part})" for part in markers if part)
    return (
        f"{name}[{','.join(table.get('extras', ()))}]".removesuffix("[]") + target + (f" ; {marker}" if marker else "")
    )


def specifier(constraint: str) -> str:
    return ",".join(f"{operator}{version}" for operator, version in _bounds(constraint))


def _bounds(constraint: str) -> Iterator[tuple[str, str]]:
    """pip has no "or", so the last alternative is taken."""
    for operator, version in re.findall(r"([<>=!~^]*)\s*(\d[^\s,]*)", constraint.rpartition("|")[2]):
        if operator not in ("^", "~"):
            yield "==" if operator in ("", "=") else operator, version
            continue
        numbers = Version(version.removesuffix(".*")).release
        first_nonzero = next((place for place, number in enumerate(numbers) if number), len(numbers) - 1)
        place = first_nonzero if operator == "^" else min(1, len(numbers) - 1)
        yield ">=", version.removesuffix(".*")
        yield "<", ".".join(map(str, (*numbers[:place], numbers[place] + 1)))
