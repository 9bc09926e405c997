"""Which fixes may be made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchport.lint.fixing.draft import Draft
from torchport.lint.rewrite import CannotFix
from torchport.lint.tensor_types import is_decided_alias

MOVE = "move"  # in place of a rule's code: all the edits that take a program from the CPU to mps


class Unit(NamedTuple):
    """A fix that can be left out by itself. Its place is that in the original file."""

    path: str
    where: str
    code: str

    def __str__(self) -> str:
        return f"the move to mps at {self.where}" if self.code == MOVE else f"the fix of {self.code} at {self.where}"


class Lines(NamedTuple):
    """Part of an original file; all of it, if `numbers` is empty."""

    path: str
    where: str
    numbers: range


Evidence = list[list[Lines]]  # a test must run one part out of each list


def unit_at(draft: Draft, node: Any, code: str) -> Unit:
    return Unit(draft.source.path, draft.where(node), code)


def lines_at(draft: Draft, node: Any) -> Lines:
    if is_decided_alias(draft.module, draft.module.statement(node)):  # no line of it will be left
        return Lines(draft.source.path, draft.where(node), range(0))
    return Lines(
        draft.source.path, draft.where(node), range(draft.origin(node.lineno), draft.origin(node.end_lineno) + 1)
    )


@dataclass(frozen=True)
class Policy:
    unsafe: bool = False
    selected: frozenset[str] | None = None
    is_tested: bool = False  # a test will judge the fixes that need evidence
    refused: Mapping[Unit, str] = field(default_factory=dict)
    only: frozenset[Unit] | None = None

    def permit(self, unit: Unit, risk: str = "") -> None:
        """`risk` says why the fix could break a program that works."""
        if unit in self.refused:
            raise CannotFix(self.refused[unit])
        if self.only is not None and unit not in self.only:
            raise CannotFix("the test was not run with it")
        if risk and not (self.unsafe or self.is_tested):
            raise CannotFix(f"{risk}, so this needs --test COMMAND or --unsafe")
