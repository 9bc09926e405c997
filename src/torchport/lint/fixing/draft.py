"""A file while it is being fixed."""

from __future__ import annotations

import ast
import os
import re
from bisect import bisect_left, insort
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from typing import Any

from torchport.lint.config import Config
from torchport.lint.engine import Hit, examine
from torchport.lint.formats import location
from torchport.lint.module import Module
from torchport.lint.notebook import load_source
from torchport.lint.rewrite import SharedEdit
from torchport.lint.rule import Site
from torchport.lint.source import Edit, Source, Unreadable
from torchport.lint.spelling import HELPER_MARK, HELPER_NAME, Needs, Release, Spelling

MPS_GAPS = ("TP013", "TP014")


class Draft:
    def __init__(self, source: Source, config: Config, oldest: Release, *, lock: str, is_given: bool) -> None:
        self.original = self.source = source
        self.config, self.oldest, self.is_given = config, oldest, is_given
        self.lock = lock  # why it cannot be changed
        self.unread = ""  # why some code that it runs is unknown
        self.imports: set[Draft] = set()
        self.importers: set[Draft] = set()
        self.import_roots: set[str] = set()  # the folders that it is imported from; "" for a relative import
        self.edits: list[Edit] = []  # accepted and in order, not yet applied
        self.notes: dict[Site, str] = {}  # why a finding stays
        self.origins: list[int] = []  # for each line, its number in the original; empty while they are the same

    @cached_property
    def module(self) -> Module:
        return Module(self.source)

    @cached_property
    def hits(self) -> list[Hit]:
        return examine(self.module, self.config)

    @cached_property
    def helper(self) -> str:
        """The helper that an earlier fix added, else a name that is free."""
        name = HELPER_NAME
        if name not in self.original.text:
            return name
        while re.search(rf"\b{name}\b", self.original.text):
            name += "_"
        return helper_in(Module(self.original)) or name

    @property
    def has_device_code(self) -> bool:
        """Not the helper's own module: scripts that share only that need not agree about anything."""
        text = self.source.text
        if re.fullmatch(r"_device_*\.py", os.path.basename(self.source.path)) and HELPER_MARK in text:
            return False
        return any(hit.code not in MPS_GAPS for hit in self.hits) or "cuda.is_available" in text or HELPER_NAME in text

    @property
    def is_changed(self) -> bool:
        return self.source.data != self.original.data

    def findings(self, *codes: str) -> list[Hit]:
        return [hit for hit in self.hits if hit.is_finding and (not codes or hit.code in codes)]

    def note(self, hit: Hit, reason: object) -> None:
        self.notes[hit.site] = str(reason)

    def note_on(self, hit: Hit) -> str:
        return self.notes.get(hit.site, "")

    def origin(self, line: int) -> int:
        return self.origins[min(line, len(self.origins)) - 1] if self.origins else line

    def where(self, node: Any) -> str:
        """In the original file, since later rounds may add lines."""
        return location(self.source.path, self.original.place(self.origin(node.lineno)))

    def apply(self) -> None:
        edits, source = _without_emptied_paragraphs(self.source, self.edits), self.source
        origins = self.origins[:] or list(range(1, len(source.line_starts) + 1))
        for edit in reversed(edits):
            first, last = source.line_at(edit.start), source.line_at(edit.end)
            kept = last if edit.end == source.line_starts[last - 1] else first
            origins[first - 1 : last] = [origins[first - 1]] * edit.text.count("\n") + [origins[kept - 1]]
        self._become(load_source(source.path, source.edited(edits)))
        self.origins = origins

    def reset(self) -> None:
        if self.source is not self.original:
            self._become(self.original)
        self.edits, self.notes, self.origins = [], {}, []

    def _become(self, source: Source) -> None:
        module = Module(source)
        if source.problems != self.original.problems:
            raise Unreadable("a cell would no longer parse")
        self.source, self.module, self.edits, self.notes = source, module, [], {}
        self.__dict__.pop("hits", None)


def _without_emptied_paragraphs(source: Source, edits: list[Edit]) -> list[Edit]:
    """Where several deleted lines were a paragraph together, the blank line after them goes too."""
    result, starts, first = list(edits), source.line_starts, 0
    for index, (edit, following) in enumerate(zip(edits, [*edits[1:], None], strict=False)):
        top, below = source.line_at(edit.start), source.line_at(edit.end)
        if edit.text or top == below or (edit.start, edit.end) != (starts[top - 1], starts[below - 1]):
            first = 0
        elif following and following.start == edit.end:
            first = first or top
        else:
            is_paragraph = first > 1 and not (source.line(first - 1) + source.line(below)).strip()
            is_free = below < len(starts) and not (following and following.start < starts[below])
            if is_paragraph and is_free and source.place(first - 1).cell == source.place(below + 1).cell:
                result[index] = Edit(edit.start, starts[below], "")
            first = 0
    return result


def helper_in(module: Module) -> str:
    """The name of the helper that the file defines or imports."""
    for statement in module.tree.body:
        is_named = isinstance(statement, ast.FunctionDef) and statement.name.startswith(HELPER_NAME)
        if is_named and HELPER_MARK in module.code(statement):
            return statement.name  # type: ignore[attr-defined]
    if short := short_helper_in(module):
        return short.name
    shared = re.compile(rf"(.*\.)?_device_*\.{HELPER_NAME}")
    return next((name for name, target in module.aliases.items() if shared.fullmatch(target)), "")


def short_helper_in(module: Module) -> ast.FunctionDef | None:
    """The form without a parameter, as a fix wrote it. A later fix may replace it, so an edited one does not count."""
    names = ["torch", *(name for name, target in module.aliases.items() if target == "torch")]
    for node in module.tree.body:
        if isinstance(node, ast.FunctionDef) and node.name.startswith(HELPER_NAME) and "#" not in module.code(node):
            for oldest, torch, is_lazy in product(((0, 0), (2, 0)), names, (False, True)):
                text = Spelling(oldest, torch).helper(node.name, Needs(False, False, False), imports_torch=is_lazy)
                if ast.unparse(ast.parse(text)) == ast.unparse(node):
                    return node
    return None


Change = tuple[Draft, list[Edit]]


def accept(changes: Iterable[Change]) -> bool:
    """Take all of the changes, or none if two of them, or one and an earlier one, touch the same text."""
    taken: list[tuple[Draft, Edit]] = []
    for draft, edits in changes:
        fresh = [edit for edit in edits if not _is_repeated(draft, edit)]
        if any(_collides(draft.edits, edit) for edit in fresh):
            for owner, edit in taken:
                owner.edits.remove(edit)
            return False
        for edit in fresh:
            insort(draft.edits, edit, key=_extent)
            taken.append((draft, edit))
    return True


def _extent(edit: Edit) -> tuple[int, int]:
    return edit.start, edit.end


def _neighbours(edits: list[Edit], edit: Edit) -> list[Edit]:
    index = bisect_left(edits, _extent(edit), key=_extent)
    return edits[max(index - 1, 0) : index + 1]


def _is_repeated(draft: Draft, edit: Edit) -> bool:
    return isinstance(edit, SharedEdit) and edit in _neighbours(draft.edits, edit)


def _collides(edits: list[Edit], edit: Edit) -> bool:
    return any(
        _extent(edit) == _extent(other) or (edit.start < other.end and other.start < edit.end)
        for other in _neighbours(edits, edit)
    )
