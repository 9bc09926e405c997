"""Rebuilding nested containers around converted leaves, with their types kept."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections import UserDict, UserList, deque
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from torchport.core.errors import UsageError

MAX_DEPTH = 200
NOT_A_LEAF = object()

# (item, where it is, such as "['x'][0]") -> its replacement, or NOT_A_LEAF to look inside it.
Convert = Callable[[Any, str], Any]


def map_leaves(thing: Any, convert: Convert, *, copy_all: bool = False) -> Any:
    """Convert the leaves of `thing`. Containers are never changed.

    One with nothing to convert is returned itself, except that `copy_all` copies each dict and list.
    """
    done: dict[int, tuple[Any, Any]] = {}  # holds each original too, so that no id is reused meanwhile
    open_ids: set[int] = set()

    def visit(item: Any, path: str) -> Any:
        if item is None or type(item) in (bool, int, float, str, bytes):
            return item
        if id(item) in done:
            return done[id(item)][1]
        if id(item) in open_ids:
            raise UsageError(f"the container holds itself, at {path}. Pass its parts one by one.")
        if len(open_ids) > MAX_DEPTH:
            raise UsageError(f"containers are nested more than {MAX_DEPTH} deep, the limit. Pass the inner ones.")
        if (result := convert(item, path)) is NOT_A_LEAF:
            open_ids.add(id(item))
            changed = {}
            for key, label, child in _children(item):
                if (converted := visit(child, path + label)) is not child:
                    changed[key] = converted
            open_ids.remove(id(item))
            is_copied = changed or (copy_all and isinstance(item, dict | list))
            result = with_items(item, changed, path) if is_copied else item
        done[id(item)] = item, result
        return result

    return visit(thing, "")


def _children(item: Any) -> list[tuple[Any, str, Any]]:
    if isinstance(item, Mapping):
        return [(key, f"[{key!r}]" if isinstance(key, str | int) else "[...]", child) for key, child in item.items()]
    if isinstance(item, list | tuple | deque | UserList | set | frozenset):
        return [(index, f"[{index}]", child) for index, child in enumerate(item)]
    if isinstance(item, SimpleNamespace):
        names = list(vars(item))
    elif dataclasses.is_dataclass(item) and not isinstance(item, type):
        fields = [field.name for field in dataclasses.fields(item) if hasattr(item, field.name)]
        names = list(dict.fromkeys([*fields, *getattr(item, "__dict__", ())]))
    else:
        names = []
    return [(name, f".{name}", getattr(item, name)) for name in names]


def with_items(item: Any, changed: dict[Any, Any], path: str = "") -> Any:
    """A copy of a container, with the items at these keys, indices or attribute names replaced."""
    kind: Any = type(item)
    if isinstance(item, dict | UserDict | list | deque | UserList):
        # A subclass may be immutable, or raise KeyError for any unknown attribute. Its constructor is tried then.
        with contextlib.suppress(TypeError, KeyError, NotImplementedError):
            result: Any = copy.copy(item)  # keeps a default factory, a maximum length, a state dict's metadata
            if getattr(item, "__dict__", None) is item:  # its keys are its attributes
                result.__dict__ = result
            for key, value in changed.items():
                result[key] = value
            return result
    if isinstance(item, Mapping | list | deque | UserList | tuple | set | frozenset):
        try:
            if isinstance(item, Mapping):
                return kind({**item, **changed})
            return getattr(kind, "_make", kind)([changed.get(index, child) for index, child in enumerate(item)])
        except TypeError as error:
            raise UsageError(
                f"cannot rebuild the {kind.__name__}{f' at {path}' if path else ''} with its new items: {error}. "
                "Use a dict, a list or a tuple."
            ) from error
    result = copy.copy(item)
    for name, value in changed.items():
        object.__setattr__(result, name, value)  # the dataclass may be frozen
    return result
