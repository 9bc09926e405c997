"""A file while it is being fixed."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from torchport.lint.config import Config
from torchport.lint.engine import Hit, examine
from torchport.lint.formats import location
from torchport.lint.module import Module
from torchport.lint.notebook import load_source
from torchport.lint.rewrite import IMPORT_TORCH, CannotFix, Rewrite, helper_edits
from torchport.lint.rule import Site
from torchport.lint.source import Edit, Source, Unreadable


class Draft:
    def __init__(self, source: Source, config: Config, *, is_locked: bool) -> None:
        self.original = self.source = source
        self.config, self.is_locked = config, is_locked
        self.edits: list[Edit] = []  # accepted and in order, not yet applied
        self.notes: dict[Site, str] = {}  # why a finding stays

    @cached_property
    def module(self) -> Module:
        return Module(self.source)

    @cached_property
    def hits(self) -> list[Hit]:
        return examine(self.module, self.config)

    def findings(self, *codes: str) -> list[Hit]:
        return [hit for hit in self.hits if hit.is_finding and (not codes or hit.code in codes)]

    def note(self, hit: Hit, reason: object) -> None:
        self.notes[hit.site] = str(reason)

    def note_on(self, hit: Hit) -> str:
        return self.notes.get(hit.site, "")

    def where(self, node: Any) -> str:
        return location(self.source.path, self.source.place(node.lineno))

    def rewrite(self, node: Any, change: Callable[[Rewrite], object], **options: bool) -> Change:
        if self.is_locked:
            raise CannotFix(f"{self.source.path} or its folder is read-only")
        rewrite = Rewrite(self.module, node, **options)
        change(rewrite)
        return self, rewrite.edits

    def apply(self) -> None:
        edits, self.edits = self.edits, []
        self.become(load_source(self.source.path, self.source.edited(helper_edits(self.module, edits) + edits)))

    def become(self, source: Source) -> None:
        module = Module(source)
        if source.problems != self.original.problems:
            raise Unreadable("a cell would no longer parse")
        self.source, self.module, self.edits, self.notes = source, module, [], {}
        self.__dict__.pop("hits", None)


Change = tuple[Draft, list[Edit]]


def accept(changes: Iterable[Change]) -> bool:
    """Take all of the changes, or none if two of them, or one and an earlier one, touch the same text."""
    taken: list[tuple[Draft, Edit]] = []
    for draft, edits in changes:
        fresh = [edit for edit in edits if not _is_repeated_import(draft, edit)]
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


def _is_repeated_import(draft: Draft, edit: Edit) -> bool:
    return edit.text == IMPORT_TORCH and edit in _neighbours(draft.edits, edit)


def _collides(edits: list[Edit], edit: Edit) -> bool:
    return any(
        _extent(edit) == _extent(other) or (edit.start < other.end and other.start < edit.end)
        for other in _neighbours(edits, edit)
    )
