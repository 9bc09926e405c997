"""Files that import one another are one program, and must agree about the device."""

from __future__ import annotations

import ast
import os
import pathlib
from collections.abc import Iterator

from torchport.lint.fixing.draft import Draft
from torchport.lint.module import Module

Name = tuple[str, ...]


def imported_modules(module: Module) -> set[Name]:
    """Dotted names that may be modules. A relative import becomes an absolute path."""
    names: set[Name] = set()
    for statement in module.imports:
        if isinstance(statement, ast.Import):
            names.update(tuple(alias.name.split(".")) for alias in statement.names)
            continue
        base = _parts(module.source.path)[: -statement.level] if statement.level else ()
        base += tuple(statement.module.split(".")) if statement.module else ()
        names.update([base, *((*base, alias.name) for alias in statement.names)])
    return names


def _parts(path: str) -> Name:
    return pathlib.PurePath(os.path.splitext(os.path.abspath(path))[0]).parts


def linked_groups(imports: dict[Draft, set[Name]]) -> Iterator[list[Draft]]:
    homes: dict[Name, list[tuple[Name, Draft]]] = {}
    for draft in imports:
        parts = _parts(draft.source.path)
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        for start in range(len(parts)):
            homes.setdefault(parts[start:], []).append((parts[:start], draft))
    neighbours: dict[Draft, list[Draft]] = {draft: [] for draft in imports}
    for draft, names in imports.items():
        own = _parts(draft.source.path)
        for name in names:
            candidates = homes.get(name, [])
            near = [other for root, other in candidates if own[: len(root)] == root]
            for other in near or [other for root, other in candidates if not _is_package(root)]:
                neighbours[draft].append(other)
                neighbours[other].append(draft)
    seen: set[Draft] = set()
    for draft in imports:
        if draft not in seen:
            seen.add(draft)
            group = [draft]
            for member in group:
                group += (new := [other for other in dict.fromkeys(neighbours[member]) if other not in seen])
                seen.update(new)
            yield sorted(group, key=lambda member: member.source.path)


def _is_package(folder: Name) -> bool:
    return os.path.isfile(os.path.join(*folder, "__init__.py"))
