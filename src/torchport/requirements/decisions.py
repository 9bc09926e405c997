"""What `install` does differently from the files, and why."""

import enum
import re
from collections.abc import Mapping
from typing import NamedTuple

# Outside a URL's credentials, a shorter value is a version or the like.
_SHORTEST_TOKEN = 8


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
    text = re.sub(r"(https?://)[^/\s]+@", r"\1***@", text)
    return re.sub(r"(https?://[^\s?]+\?)[^\s#]+", r"\1***", text)


def conceal(text: str, variables: Mapping[str, str]) -> str:
    """Put back the variables that may have given a URL a secret. The installer would expand them to the same URL."""
    names = {value: f"${{{name}}}" for name, value in variables.items() if value}

    def in_credentials(match: re.Match[str]) -> str:
        return names.get(match[0]) or ":".join(names.get(part, part) for part in match[0].split(":"))

    def in_url(match: re.Match[str]) -> str:
        url = match[0]
        for value in sorted(names, key=len, reverse=True):
            url = url.replace(value, names[value]) if len(value) >= _SHORTEST_TOKEN else url
        return re.sub(r"(?<=://)[^/]+(?=@)", in_credentials, url)

    return re.sub(r"[\w+]+(?<!file)://\S+", in_url, text)
