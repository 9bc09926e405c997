"""Working out the new content of each file."""

from __future__ import annotations

import re
from typing import NamedTuple

from torchport.lint.engine import Outcome, as_finding, without_gc
from torchport.lint.fixing.draft import Draft
from torchport.lint.fixing.groups import linked_groups
from torchport.lint.fixing.helper import add_helpers
from torchport.lint.fixing.named_device import name_the_device
from torchport.lint.fixing.policy import Evidence, Policy, Unit
from torchport.lint.fixing.reading import read_drafts
from torchport.lint.fixing.rounds import Rounds
from torchport.lint.fixing.unused_checks import remove_unused_checks
from torchport.lint.formats import location
from torchport.lint.source import Unreadable

_SPARE_ROUNDS = 20  # each flag gets further ones


class NewContent(NamedTuple):
    path: str
    before: bytes | None  # None for a new file
    after: bytes
    origins: list[int]  # for each new line, its number in the original


class Plan(NamedTuple):
    changes: list[NewContent]  # new files first
    outcome: Outcome  # the findings that remain afterwards
    made: dict[Unit, Evidence]
    paths: list[str]  # of all the files that were read


def plan(paths: list[str], policy: Policy, *, to_write: bool = True) -> Plan:
    outcome, made = Outcome(), {}
    with without_gc():
        drafts = read_drafts(paths, outcome, to_write=to_write)
    for group in linked_groups(drafts):
        made.update(_fix_group(group, policy, outcome))
    given = [draft for draft in drafts if draft.is_given]
    notes = {draft: [draft.note_on(hit) for hit in draft.findings()] for draft in given}
    for draft in given:
        if draft.is_changed:
            remove_unused_checks(draft)
            name_the_device(draft)
    created = add_helpers(given)
    changed = [draft for draft in given if draft.is_changed]
    for draft in given:
        for hit, note in zip(draft.findings(), notes[draft] + [""] * len(draft.hits), strict=False):
            if not hit.site.is_harmless and (policy.selected is None or hit.code in policy.selected):
                outcome.findings.append(as_finding(draft.module, hit, _renumbered(note, changed)))
    changes = [NewContent(path, None, data, []) for path, data in created.items()]
    changes += [NewContent(d.source.path, d.original.data, d.source.data, d.origins) for d in changed]
    return Plan(changes, outcome, made, [draft.source.path for draft in drafts])


def _renumbered(note: str, changed: list[Draft]) -> str:
    """Findings have the new files' line numbers, and so must the places that they mention."""
    for draft in (draft for draft in changed if draft.source.path in note):
        path, lines = draft.source.path, enumerate(draft.origins[:-1], 1)
        new = {
            location(path, draft.original.place(old)): location(path, draft.source.place(line)) for line, old in lines
        }
        pieces = re.split(rf"(?<![\w./-])({re.escape(path)}:(?:cell \d+:)?\d+)", note)
        note = "".join(new.get(piece, piece) for piece in pieces)
    return note


def _fix_group(drafts: list[Draft], policy: Policy, outcome: Outcome) -> dict[Unit, Evidence]:
    culprit = drafts[0]
    try:
        rounds = Rounds(drafts, policy)
        for _ in range(_SPARE_ROUNDS + 3 * sum(len(draft.findings("TP003")) for draft in drafts)):
            rounds.next()
            if not (edited := [draft for draft in drafts if draft.edits]):
                return rounds.made
            for culprit in edited:
                culprit.apply()
        raise Unreadable("its fixes do not settle")
    except (Unreadable, RecursionError) as error:
        others = ", nor are the files linked to it by imports" if len(drafts) > 1 else ""
        outcome.skipped.append((culprit.source.path, f"it is not changed{others}: after a fix, {error}"))
        for draft in drafts:
            draft.reset()
        return {}
