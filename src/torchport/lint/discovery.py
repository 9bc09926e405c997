"""Which files the paths on the command line stand for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from torchport.core.errors import UsageError
from torchport.lint.config import Configs, patterns

_SUFFIXES = (".py", ".pyw", ".ipynb")
_OTHER_PEOPLES_FOLDERS = {"__pycache__", "node_modules", "site-packages"}


class _GitIgnore:
    """Compiles only the patterns that could match a path. Most of a usual file's hundreds never can."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = [(_literal_part(line), line) for line in lines if line.strip() and not line.startswith("#")]
        self._specs: dict[tuple[str, ...], Any] = {}

    def verdict(self, path: str) -> bool | None:
        if not (lines := tuple(line for literal, line in self._lines if literal in path)):
            return None
        if lines not in self._specs:
            self._specs[lines] = patterns(list(lines))
        return self._specs[lines].check_file(path).include


def _literal_part(pattern: str) -> str:
    """Text that is in every path that the pattern matches."""
    plain = re.split(r"[\[\\]", pattern.strip().removeprefix("!"))[0]
    return max(re.split(r"[*?/]", plain), key=len)


_Ignores = list[tuple[str, _GitIgnore]]  # a folder and its .gitignore, outermost first


def find_files(paths: list[str], configs: Configs, skipped: list[tuple[str, str]]) -> list[str]:
    """Each file once, in a stable order. Folders that cannot be listed are added to `skipped`."""
    for path in paths:
        if not os.path.lexists(path):
            raise UsageError(f"no such file or folder: {path!r}. Check the path.")
    files: dict[str, str] = {}
    real_folder = cache(os.path.realpath)
    for path in map(os.path.normpath, paths):
        for file in _walk(path, configs, skipped) if os.path.isdir(path) else [path]:
            if not configs.is_excluded(file):
                folder, name = os.path.split(file)
                real = os.path.realpath(file) if os.path.islink(file) else os.path.join(real_folder(folder), name)
                files.setdefault(real, file)
    return list(files.values())


def _walk(top: str, configs: Configs, skipped: list[tuple[str, str]]) -> Iterator[str]:
    pending = [(top, _ignores_above(os.path.abspath(top)))]
    while pending:
        folder, ignores = pending.pop()
        ignores = ignores + _read_ignores(os.path.abspath(folder), ".gitignore")
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            skipped.append((folder, f"it cannot be listed ({error.strerror})"))
            continue
        folders = []
        for entry in entries:
            path = os.path.normpath(entry.path)
            if entry.is_dir(follow_symlinks=False):
                if not (
                    _is_foreign(entry) or _is_ignored(path, "/", ignores) or configs.is_excluded(path, is_folder=True)
                ):
                    folders.append((path, ignores))
            elif entry.name.lower().endswith(_SUFFIXES) and entry.name[0] != "." and not _is_ignored(path, "", ignores):
                yield path
        pending += reversed(folders)


def _is_foreign(folder: os.DirEntry[str]) -> bool:
    is_environment = any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
    return folder.name.startswith(".") or folder.name in _OTHER_PEOPLES_FOLDERS or is_environment


def _is_ignored(path: str, suffix: str, ignores: _Ignores) -> bool:
    absolute = os.path.abspath(path) if ignores else ""
    for folder, spec in reversed(ignores):
        verdict = spec.verdict(absolute[len(folder) :].lstrip(os.sep) + suffix)
        if verdict is not None:
            return verdict
    return False


def _read_ignores(folder: str, name: str) -> _Ignores:
    path = os.path.join(folder, name)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return []
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        return [(folder, _GitIgnore(file.read().splitlines()))]


def _ignores_above(top: str) -> _Ignores:
    """The rules of the repository around `top`; none if they ignore `top`, which the user asked for by name."""
    folder = top
    ignores: _Ignores = []
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == os.path.dirname(folder):
            return []
        folder = os.path.dirname(folder)
        ignores[:0] = _read_ignores(folder, ".gitignore")
    ignores[:0] = _read_ignores(folder, os.path.join(".git", "info", "exclude"))
    return [] if top != folder and _is_ignored(top, "/", ignores) else ignores
