"""What a record says, and what installing one needs."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol

from torchport.core import imports
from torchport.core.events import Events
from torchport.core.ledger import Ledger

# By module, then by removed name: where its value is now, as "module:attribute.path" or "module".
# A module that starts with a dot is one of this package's.
Names = dict[str, dict[str, str]]


class Process(Protocol):
    """The part of `Runtime` that this package uses. It also exists before torch is imported."""

    ledger: Ledger
    events: Events

    def on_import(self, name: str, action: Callable[[ModuleType], None]) -> None: ...


def moved(module: str, names: str) -> dict[str, str]:
    """Records for names that live on in `module`."""
    return {name: f"{module}:{name}" for name in names.split()}


def renamed(module: str, **names: str) -> dict[str, str]:
    """Records for names that `module` has under another name."""
    return {old: f"{module}:{new}" for old, new in names.items()}


def resolve(source: str) -> Any:
    """The value now, so that a later patch of the source is honoured."""
    return imports.resolve(source, __package__)


def count_use(events: Events, name: str, source: str) -> None:
    """Put one use of a removed name in the summary."""
    is_ours = source.startswith(".") or source == name
    replacement = "torchport's version" if is_ours else source.replace(":", ".")
    events.substitution(f"removed {name}", replacement.removeprefix("builtins."), "same", "removed-name").hit()
