"""Which of the project's files each file imports, whether or not they were given."""

from __future__ import annotations

import ast
import os
import pathlib
import re
import sys
from collections.abc import Callable, Iterator

from torchport.lint.fixing.draft import Draft
from torchport.lint.module import Module
from torchport.lint.values import string

Name = tuple[str, ...]
_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py")
UNKNOWN_ROOT = "?"  # a folder inside a package, that the importer may have put on sys.path
_EVERYTHING = "*"  # as a name's last part: any module of that package


def imported_modules(module: Module) -> set[Name]:
    """Dotted names that may be modules. A relative import becomes an absolute path."""
    names: set[Name] = set()
    for statement in module.imports:
        if isinstance(statement, ast.Import):
            names.update(tuple(alias.name.split(".")) for alias in statement.names)
            continue
        base = _parts(module.source.path)[: -statement.level] if statement.level else ()
        base += tuple(statement.module.split(".")) if statement.module else ()
        names.update([base, *((*base, alias.name) for alias in statement.names if alias.name != "*")])
    if module.mentions(re.compile(r"import_module\(|__import__\(")):
        names.update(_named_in_strings(module))
    return names | {name[:end] for name in names if not _is_path(name) for end in range(1, len(name))}


def _named_in_strings(module: Module) -> Iterator[Name]:
    for node in module.walk(module.tree):
        if match := re.fullmatch(r"(\w+(?:\.\w+)*)(\.(?:%s|\{\w*\})?\w*)?", string(node) or ""):
            if match[2]:
                yield (*match[1].split("."), _EVERYTHING)
            elif "import" in module.code(module.statement(node)):
                yield tuple(match[1].split("."))


def _parts(path: str) -> Name:
    return pathlib.PurePath(os.path.splitext(os.path.abspath(path))[0]).parts


def _is_path(name: Name) -> bool:
    return not name or os.path.isabs(name[0])


def is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def link(names: dict[Draft, set[Name]], read: Callable[[Draft, str], Draft | None]) -> None:
    """Fill in each draft's `imports`. `read(importer, path)` adds a file that was not given to `names`."""
    homes: dict[Name, list[tuple[Name, Draft]]] = {}
    for draft in names:
        parts = _parts(draft.source.path)
        for own in (parts[:-1] if parts[-1] == "__init__" else parts, (*parts[:-1], _EVERYTHING)):
            for start in range(len(own) - (own[-1] == _EVERYTHING)):
                homes.setdefault(own[start:], []).append((own[:start], draft))
    by_path = {os.path.realpath(draft.source.path): draft for draft in names}
    folders = _Folders()
    pending = list(names)
    for draft in pending:
        own = _parts(draft.source.path)
        for name in sorted(names[draft]):
            candidates = homes.get(name, [])
            found = [(root, other) for root, other in candidates if own[: len(root)] == root]
            for root, path in folders.find(name, own[:-1]):
                if (real := os.path.realpath(path)) not in by_path and (other := read(draft, path)):
                    pending.append(by_path.setdefault(real, other))
                found += [(root, by_path[real])] if real in by_path else []
            # Python takes the nearest. A file elsewhere may be installed, or be put on sys.path.
            nearest = max((len(root) for root, _ in found), default=0)
            found = [
                pair for pair in found if len(pair[0]) == nearest or is_package(os.path.join(*own[:nearest] or "."))
            ]
            for root, other in found or [pair for pair in candidates if not is_package(os.path.join(*pair[0] or "."))]:
                if other is not draft:
                    draft.imports.add(other)
                    other.importers.add(draft)
                    other.import_roots.add(os.path.join(*root) if root else "")
            if not found and "sys.path" in draft.source.text and name[:1] and name[0] not in sys.stdlib_module_names:
                for _, other in (pair for pair in candidates if pair[1] not in draft.imports | {draft}):
                    draft.imports.add(other)
                    other.importers.add(draft)
                    other.import_roots.add(UNKNOWN_ROOT)


class _Folders:
    """Looks for a module in a file's own folder and those above it, up to the top of the project."""

    def __init__(self) -> None:
        self._entries: dict[Name, set[str]] = {}
        self._roots: dict[Name, list[Name]] = {}

    def find(self, name: Name, folder: Name) -> Iterator[tuple[Name, str]]:
        for root in [()] if _is_path(name) else self._roots_of(folder):
            if name and (not root or self._has(root, name[0], folder)):
                stem = os.path.join(*root, *name)
                yield from ((root, p) for p in (os.path.join(stem, "__init__.py"), stem + ".py") if os.path.lexists(p))

    def _list(self, folder: Name) -> set[str]:
        if folder not in self._entries:
            try:
                self._entries[folder] = set(os.listdir(os.path.join(*folder)))
            except OSError:
                self._entries[folder] = set()
        return self._entries[folder]

    def _has(self, root: Name, top: str, folder: Name) -> bool:
        entries = self._list(root)
        if top not in entries and f"{top}.py" not in entries:
            return False
        is_own = folder[len(root) : len(root) + 1] == (top,)
        return is_own or not any(entry.endswith(".dist-info") for entry in entries)  # other installed packages

    def _roots_of(self, folder: Name) -> list[Name]:
        if folder not in self._roots:
            above = [folder[:end] for end in range(len(folder), 0, -1)]
            here = pathlib.Path.cwd().parts
            tops = (root for root in above if root == here or not self._list(root).isdisjoint(_PROJECT_MARKS))
            outside_packages = next((root for root in above if "__init__.py" not in self._list(root)), folder)
            top = min(next(tops, outside_packages), outside_packages, key=len)
            self._roots[folder] = [*(root for root in above if len(root) >= len(top)), (*top, "src")]
        return self._roots[folder]
