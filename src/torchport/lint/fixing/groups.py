"""Files that run in one process must agree about the device."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from torchport.lint.fixing.draft import Draft

_TEST_OR_SETUP = re.compile(r"test_.*|.*_test\.py|conftest\.py|setup\.py")
_MAIN_BLOCK = re.compile(r"(?m)^if +\(?__name__ *== *.__main__")


def with_imports(draft: Draft) -> list[Draft]:
    """The file, and all that it imports directly or not."""
    found, seen = [draft], {draft}
    for member in found:
        found += (new := [other for other in member.imports if other not in seen])
        seen.update(new)
    return found


def imported_by(draft: Draft, statements: Iterable[ast.stmt]) -> list[Draft]:
    """The files that these import statements of the file name."""
    words = set(re.findall(r"\w+", " ".join(map(ast.unparse, statements))))
    return [other for other in draft.imports if PurePath(other.source.path.removesuffix("__init__.py")).stem in words]


def starts(drafts: list[Draft]) -> list[Draft]:
    """Files from whose imports all others are reached."""
    found, reached = [], set[Draft]()
    for draft in sorted(drafts, key=lambda draft: bool(draft.importers)):
        if draft not in reached or (draft.is_given and _MAIN_BLOCK.search(draft.source.text)):
            found.append(draft)
            reached.update(with_imports(draft))
    return found


def is_test_or_setup(draft: Draft) -> bool:
    return bool(_TEST_OR_SETUP.fullmatch(os.path.basename(draft.source.path)))


def is_script(draft: Draft) -> bool:
    """Whether users run the file, as far as that shows."""
    if os.path.basename(draft.source.path) == "__init__.py":
        return False
    if _MAIN_BLOCK.search(draft.source.text):
        return True
    works = ast.For | ast.While | ast.With | ast.Assert
    statements = () if draft.importers else draft.module.tree.body
    return any(isinstance(s, works) or (isinstance(s, ast.Expr) and isinstance(s.value, ast.Call)) for s in statements)


def linked_groups(drafts: list[Draft]) -> Iterator[list[Draft]]:
    """Two scripts are one group if they share a file with device code. Other files may be in several groups."""
    active = {draft for draft in drafts if draft.has_device_code}
    groups: list[set[Draft]] = []
    for start in starts(drafts):
        members = set(with_imports(start))
        if own := members & active:
            linked = [group for group in groups if not own.isdisjoint(group)]
            groups = [group for group in groups if own.isdisjoint(group)]
            groups.append(members.union(*linked))
    grouped = set().union(*groups)
    groups += ({draft} for draft in drafts if draft not in grouped and any(hit.site.fix for hit in draft.hits))
    return (sorted(group, key=lambda member: member.source.path) for group in groups)
