"""What is known of a value without running the code: a constant, or one of the kinds here."""

from __future__ import annotations

import ast
import enum
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


class Kind(enum.Enum):
    UNKNOWN = enum.auto()
    OBJECT = enum.auto()  # anything that is true, and not None
    MISSING = enum.auto()  # unbound, or a function that only raises


@dataclass(frozen=True)
class Part:
    """The package, or something in it."""

    path: str


@dataclass(frozen=True)
class Home:
    """The module that holds the guard, as another one imports it."""


UNKNOWN, OBJECT, MISSING = Kind
Names = dict[str, object]
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.Is: operator.eq,
    ast.NotEq: operator.ne,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def truth(value: object) -> bool | None:
    return None if value is UNKNOWN or value is MISSING else bool(value)


def join(values: Iterable[object]) -> object:
    """What is known of a value that may be any of these."""
    first, *others = values
    if all(each == first for each in others):
        return first
    truths = set(map(truth, [first, *others]))
    return False if truths == {False} else OBJECT if truths == {True} else UNKNOWN


def compare(left: object, comparison: ast.cmpop, right: object) -> object:
    sides = (left, right)
    if type(comparison) not in _COMPARISONS or UNKNOWN in sides or MISSING in sides:
        return UNKNOWN
    if None not in sides and any(isinstance(side, Kind | Part | Home) for side in sides):
        return UNKNOWN
    try:
        return _COMPARISONS[type(comparison)](left, right)
    except TypeError:
        return UNKNOWN
