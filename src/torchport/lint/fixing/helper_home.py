"""Where a file can import the shared helper from. Its other imports must show that this works however it is run."""

from __future__ import annotations

import ast
import os
import re
from typing import NamedTuple

from torchport.lint.fixing.draft import Draft
from torchport.lint.fixing.groups import is_script
from torchport.lint.fixing.imports import UNKNOWN_ROOT, is_package
from torchport.lint.module import imported_names
from torchport.lint.source import Unreadable, is_notebook, read_bytes
from torchport.lint.spelling import HELPER_MARK, HELPER_NAME


class Home(NamedTuple):
    folder: str
    prefix: str  # what comes before the module's name in this file's import


def home_of(draft: Draft) -> Home | None:
    """None if the file must define the helper itself."""
    if is_notebook(draft.source.path) or os.path.islink(draft.source.path) or UNKNOWN_ROOT in draft.import_roots:
        return None
    folder = top = os.path.dirname(os.path.abspath(draft.source.path))
    while is_package(top) and is_package(os.path.dirname(top)):
        top = os.path.dirname(top)
    # The folders that are surely on sys.path, however the file is reached.
    roots = draft.import_roots - {""}
    imports = [node for node in draft.module.tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    tops = {target.partition(".")[0] for statement in imports for _, target in imported_names(statement)}
    tops |= {
        statement.module.partition(".")[0]
        for statement in imports
        if isinstance(statement, ast.ImportFrom) and statement.module and not statement.level
    }
    is_relative = any(getattr(statement, "level", 0) for statement in imports)
    if is_package(folder) and os.path.basename(top) in tops and not is_relative:
        return Home(top, f"{os.path.basename(top)}.")
    # A repository's own folder often has an `__init__.py`, although nothing imports it as a package.
    is_in_a_package = is_package(folder) and not any(os.path.commonpath([root, top]) == top for root in roots)
    if is_in_a_package and (is_relative or not is_script(draft)):
        return Home(top, "." * (folder[len(top) :].count(os.sep) + 1))
    if is_script(draft) or not draft.importers:
        has_sibling = any(
            os.path.exists(os.path.join(folder, name + end)) for name in tops - {""} for end in (".py", "/__init__.py")
        )
        roots = (
            roots | {folder} if has_sibling or any(folder in other.import_roots for other in draft.imports) else set()
        )
    if len(roots) == 1 and not _lists_its_modules(*roots):
        return Home(min(roots), "")
    return Home(folder, ".") if is_relative or (draft.import_roots == {""} and not is_script(draft)) else None


def _lists_its_modules(folder: str) -> bool:
    """A new module would then be missing from the wheel."""
    for name in ("setup.py", "setup.cfg", "pyproject.toml"):
        try:
            if re.search(rb"py[-_]modules", read_bytes(os.path.join(folder, name))):
                return True
        except Unreadable:
            continue
    return False


def module_name(folder: str) -> str:
    """That of the module which an earlier fix made, else one that is free."""
    name = "_device"
    while os.path.lexists(os.path.join(folder, name)) or _is_someone_elses(os.path.join(folder, f"{name}.py")):
        name += "_"
    return name


def _is_someone_elses(path: str) -> bool:
    try:
        data = read_bytes(path)
    except Unreadable:
        return os.path.lexists(path)
    return not (f"def {HELPER_NAME}(".encode() in data and HELPER_MARK.encode() in data)
