"""A file while it is being fixed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from torchport.lint.config import Config
from torchport.lint.engine import Hit, examine
from torchport.lint.module import Module
from torchport.lint.notebook import load_source
from torchport.lint.rewrite import IMPORT_TORCH, CannotFix, Rewrite, helper_edits
from torchport.lint.source import Edit, Source, Unreadable


class Draft:
    def __init__(self, source: Source, config: Config) -> None:
        self.original = self.source = source
        self.config = config
        self.edits: list[Edit] = []  # accepted, not yet applied
        self.notes: dict[Hit, str] = {}  # why a finding stays

    @cached_property
    def module(self) -> Module:
        return Module(self.source)

    @cached_property
    def hits(self) -> list[Hit]:
        return examine(self.module, self.config)

    def findings(self, *codes: str) -> list[Hit]:
        return [hit for hit in self.hits if hit.is_finding and (not codes or hit.code in codes)]

    def note(self, hit: Hit, reason: object) -> None:
        self.notes[hit._replace(guards=())] = str(reason)  # type: ignore[arg-type]

    def note_on(self, hit: Hit) -> str:
        return self.notes.get(hit._replace(guards=()), "")  # type: ignore[arg-type]

    def where(self, node: Any) -> str:
        place = self.source.place(node.lineno)
        return f"{self.source.path}:{f'cell {place.cell}:' if place.cell else ''}{place.line}"

    def rewrite(self, node: Any, change: Callable[[Rewrite], object], **options: bool) -> Change:
        folder = os.path.dirname(os.path.realpath(self.source.path))
        if not (os.stat(self.source.path).st_mode & 0o222 and os.access(self.source.path, os.W_OK)):
            raise CannotFix(f"{self.source.path} is read-only")
        if not os.access(folder, os.W_OK):
            raise CannotFix(f"the folder of {self.source.path} is read-only")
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
    taken: dict[Draft, list[Edit]] = {}
    for draft, edits in changes:
        others = taken.setdefault(draft, list(draft.edits))
        edits = [edit for edit in edits if edit.text != IMPORT_TORCH or edit not in others]
        if any(_collide(edit, other) for edit in edits for other in others):
            return False
        others += edits
    for draft, edits in taken.items():
        draft.edits = edits
    return True


def _collide(one: Edit, other: Edit) -> bool:
    return one[:2] == other[:2] or (one.start < other.end and other.start < one.end)
