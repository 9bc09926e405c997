"""One record of every change made to the process, so that all of it can be undone."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping
from types import ModuleType
from typing import Any

_ABSENT = object()


class Ledger:
    def __init__(self, on_absent: Callable[[str], None] = lambda name: None) -> None:
        self._on_absent = on_absent
        self._undo: list[Callable[[], object]] = []
        # (original, replacement) by the original's id, for the functions and classes replaced in modules.
        self.replaced: dict[int, tuple[Any, Any]] = {}

    def __len__(self) -> int:
        return len(self._undo)

    def defer(self, undo: Callable[[], object]) -> None:
        """Call `undo` when the ledger is rolled back past this point. It keeps `undo`'s objects alive."""
        self._undo.append(undo)

    def skip(self, owner: Any, name: str) -> None:
        """Record that a patch was not made, because `owner` has no such name."""
        path = owner.__name__ if isinstance(owner, ModuleType) else f"{owner.__module__}.{owner.__qualname__}"
        self._on_absent(f"{path}.{name}")

    def set(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute. One that was inherited or absent is deleted again on undo."""
        is_slot = hasattr(getattr(type(owner), name, None), "__set__")
        before = getattr(owner, name, _ABSENT) if is_slot else vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if isinstance(owner, ModuleType) and callable(before):
            self.replaced[id(before)] = before, value

        def undo() -> None:
            if before is not _ABSENT:
                setattr(owner, name, before)
            elif is_slot or name in vars(owner):
                delattr(owner, name)

        self.defer(undo)

    def set_item(self, mapping: MutableMapping[Any, Any], key: Any, value: Any) -> None:
        before = mapping.get(key, _ABSENT)
        mapping[key] = value
        self.defer(lambda: mapping.pop(key, None) if before is _ABSENT else mapping.__setitem__(key, before))

    def insert(self, items: list[Any], index: int, item: Any) -> None:
        items.insert(index, item)
        self.defer(lambda: items.remove(item) if item in items else None)

    def undo(self, keep: int = 0) -> None:
        """Undo all but the first `keep` changes, newest first. One failing step does not stop the rest."""
        failure = None
        while len(self._undo) > keep:
            try:
                self._undo.pop()()
            except Exception as error:
                failure = failure or error
        if failure is not None:
            raise failure
