"""`[tool.torchport.lint]` of the pyproject.toml nearest to each file."""

from __future__ import annotations

import importlib.util
import os
import re
from functools import cache
from typing import Any, NamedTuple

from torchport.core.errors import UsageError
from torchport.core.settings import project_table
from torchport.lint.mps_table import RELEASES

_KEYS = ("select", "ignore", "exclude", "per-file-ignores", "torch")


class Config(NamedTuple):
    codes: frozenset[str]  # the rules that are on
    release: str  # the entry of RELEASES that stands for the chosen torch


class _Project(NamedTuple):
    folder: str
    config: Config
    exclude: Any
    per_file_ignores: list[tuple[Any, frozenset[str]]]


def patterns(lines: list[str]) -> Any:
    """Patterns in the syntax of .gitignore. As git does, pass over a malformed one."""
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error):
        return sum((patterns([line]) for line in lines if len(lines) > 1), GitIgnoreSpec([]))


class Configs:
    def __init__(self, all_codes: frozenset[str], torch: str | None = None) -> None:
        self._all_codes = all_codes
        self._release = _release(torch, "--torch") if torch is not None else None
        self._projects: dict[str, _Project] = {}

    def is_excluded(self, path: str, *, is_folder: bool = False) -> bool:
        project, relative = self._locate(path)
        return bool(project.exclude and project.exclude.match_file(relative + "/" * is_folder))

    def for_file(self, path: str) -> Config:
        project, relative = self._locate(path)
        ignored = (codes for pattern, codes in project.per_file_ignores if pattern.match_file(relative))
        return project.config._replace(codes=project.config.codes.difference(*ignored))

    def _locate(self, path: str) -> tuple[_Project, str]:
        folder = os.path.dirname(path := os.path.abspath(path))
        project = self._project_of(folder)
        return project, path[len(project.folder) :].lstrip(os.sep)

    def _project_of(self, folder: str) -> _Project:
        """Each pyproject.toml is read once, however many folders lie below it."""
        below = []
        while folder not in self._projects:
            if os.path.isfile(os.path.join(folder, "pyproject.toml")) or folder == os.path.dirname(folder):
                self._projects[folder] = self._read(folder)
            else:
                below.append(folder)
                folder = os.path.dirname(folder)
        self._projects.update(dict.fromkeys(below, self._projects[folder]))
        return self._projects[folder]

    def _read(self, folder: str) -> _Project:
        path, table = project_table(folder)
        where = f"[tool.torchport.lint] of {path}"
        settings = _table(table.get("lint", {}), where)
        for key in settings.keys() - _KEYS:
            raise UsageError(f"unknown setting {key!r} in {where}. The settings are: {', '.join(_KEYS)}.")
        codes = self._codes(settings.get("select", ["TP"]), f"select in {where}")
        codes -= self._codes(settings.get("ignore", []), f"ignore in {where}")
        release = _release(settings["torch"], f"torch in {where}") if "torch" in settings else None
        exclude = _strings(settings.get("exclude", []), f"exclude in {where}")
        per_file = _table(settings.get("per-file-ignores", {}), f"per-file-ignores in {where}")
        return _Project(
            os.path.dirname(path) if path else folder,
            Config(codes, self._release or release or _installed_release()),
            patterns(exclude) if exclude else None,
            [(patterns([key]), self._codes(value, f"per-file-ignores in {where}")) for key, value in per_file.items()],
        )

    def _codes(self, value: Any, where: str) -> frozenset[str]:
        prefixes = tuple(prefix.upper() for prefix in _strings(value, where))
        for prefix in prefixes:
            if not any(code.startswith(prefix) for code in self._all_codes):
                known = f"{min(self._all_codes)} to {max(self._all_codes)}"
                raise UsageError(f"unknown rule {prefix!r} in {where}. The rules are {known}.")
        return frozenset(code for code in self._all_codes if code.startswith(prefixes))


def _table(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a table, not {value!r}.")
    return value


def _strings(value: Any, where: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise UsageError(f"{where} must be a list of strings, not {value!r}.")
    return value


def _at_or_below(version: str) -> list[str]:
    if version in RELEASES:
        return list(RELEASES[: RELEASES.index(version) + 1])
    from packaging.version import Version

    try:
        wanted = Version(version).release[:2]
    except ValueError:
        return []
    return [release for release in RELEASES if len(wanted) == 2 and Version(release).release <= wanted]


def _release(version: Any, where: str) -> str:
    if not isinstance(version, str) or not _at_or_below(version):
        raise UsageError(f'{where} must be a release from "{RELEASES[0]}" on, such as "2.10", not {version!r}.')
    return _at_or_below(version)[-1]


@cache
def _installed_release() -> str:
    """From torch's own version file, because `importlib.metadata` is slow to import."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return RELEASES[-1]
    try:
        with open(os.path.join(os.path.dirname(spec.origin), "version.py"), encoding="utf-8") as file:
            found = re.search(r"__version__ = ['\"]([0-9]+\.[0-9]+)", file.read())
    except OSError:
        found = None
    return (_at_or_below(found[1]) or RELEASES[:1])[-1] if found else RELEASES[-1]
