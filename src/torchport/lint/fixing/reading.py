"""Reading the given files, and the project's other files that they import."""

from __future__ import annotations

import os

from torchport.lint.config import Configs
from torchport.lint.engine import Outcome, read_sources, skipping
from torchport.lint.fixing.declared_torch import DeclaredTorch
from torchport.lint.fixing.draft import Draft
from torchport.lint.fixing.imports import Name, imported_modules, link
from torchport.lint.rules import CODES
from torchport.lint.source import TOO_DEEP, Source, Unreadable, read_bytes


def read_drafts(paths: list[str], outcome: Outcome, *, to_write: bool) -> list[Draft]:
    configs, declared = Configs(CODES), DeclaredTorch()
    names: dict[Draft, set[Name]] = {}

    def add(source: Source, lock: str, *, is_given: bool) -> Draft:
        config = configs.for_file(source.path)
        release = tuple(map(int, config.release.split(".")))
        oldest = min(release, declared.oldest(os.path.dirname(os.path.abspath(source.path))) or release)
        draft = Draft(source, config, oldest, lock=lock, is_given=is_given)
        is_of_interest = draft.hits
        names[draft] = imported_modules(draft.module)
        if not is_of_interest:
            del draft.module  # trees are large, and this one is parsed again if it is needed
        return draft

    def add_imported(importer: Draft, path: str) -> Draft | None:
        path = os.path.relpath(path)
        try:
            if configs.is_excluded(path):
                raise Unreadable("it is excluded")
            return add(Source(path, read_bytes(path)), f"{path} is not among the given files", is_given=False)
        except (Unreadable, RecursionError) as error:
            reason = TOO_DEEP if isinstance(error, RecursionError) else str(error)
            importer.unread = f"{importer.source.path} imports {path}, and {reason.partition('. ')[0]}"
            return None

    for source in read_sources(paths, configs, outcome):
        with skipping(source.path, outcome):
            is_locked = to_write and _is_locked(source.path)
            draft = add(source, f"{source.path} or its folder is read-only" * is_locked, is_given=True)
            if source.problems:
                draft.unread = f"a cell of {source.path} cannot be read"
    outcome.files = len(names)
    link(names, add_imported)
    return list(names)


def _is_locked(path: str) -> bool:
    is_writable = os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK)
    return not (is_writable and os.access(os.path.dirname(os.path.realpath(path)), os.W_OK))
