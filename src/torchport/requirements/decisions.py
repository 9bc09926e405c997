"""What `install` does differently from the files, and why."""

import enum
import re
from typing import NamedTuple


class Action(enum.Enum):
    """In the order in which they are printed: what matters most comes last."""

    NOTE = "note on"
    LEFT_OUT = "left out"
    REPLACED = "replaced"
    ADDED = "added"
    LIFTED = "lifted"
    CANNOT_WORK = "cannot install"


class Decision(NamedTuple):
    action: Action
    subject: str
    origin: str
    reason: str
    replacement: str = ""

    def __str__(self) -> str:
        change = f" -> {self.replacement}" if self.replacement else ""
        return redact(f"{self.action.value} {self.subject}{change} ({self.origin}): {self.reason}")


def in_order(decisions: list[Decision]) -> list[Decision]:
    return sorted(dict.fromkeys(decisions), key=lambda decision: list(Action).index(decision.action))


def redact(text: str) -> str:
    """Hide the passwords and tokens in URLs."""
    return re.sub(r"(https?://)[^/\s@]+@", r"\1***@", text)
