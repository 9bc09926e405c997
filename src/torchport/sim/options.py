"""Which Mac to simulate. Imports no torch."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import NamedTuple

from torchport.core.errors import UsageError
from torchport.core.releases import OLDEST_TORCH, Release, release_of
from torchport.sim import tables

VARIABLE = "_TORCHPORT_SIM"
TORCH_PROFILES = tuple(tables.profiles())
OLDEST_MACOS = (13, 0)
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_MAX_MEMORY = 1 << 50
_DEFAULT_HAZARDS = tuple(name for name, each in tables.hazard_catalog().items() if each["default"])


class Options(NamedTuple):
    torch: str | None = None  # None for the installed release
    macos: str = "15.6"
    memory: int = 16 << 30
    bugs: tuple[str, ...] = ()
    hazards: tuple[str, ...] = _DEFAULT_HAZARDS

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Options:
        stored = json.loads(environment.get(VARIABLE) or "{}")
        return cls(**{**stored, **{name: tuple(stored[name]) for name in ("bugs", "hazards") if name in stored}})

    def write(self, environment: MutableMapping[str, str]) -> None:
        environment[VARIABLE] = json.dumps(self._asdict())

    def updated(
        self,
        *,
        torch: str | None = None,
        macos: str | None = None,
        memory: str | int | None = None,
        bugs: Iterable[str] = (),
        hazards: Iterable[str] = (),
        no_hazards: Iterable[str] = (),
    ) -> Options:
        """These options with a user's choices on top. Raises `UsageError` for a bad one."""
        options = Options(
            self.torch if torch is None else _profile(str(torch)),
            self.macos if macos is None else _macos(str(macos)),
            self.memory if memory is None else _size(str(memory)),
            tuple(sorted({*self.bugs, *_chosen("bug", bugs, tables.bug_catalog)})),
            _switched(self.hazards, list(hazards), list(no_hazards)),
        )
        # The installed release is not known here, so `Profile.choose` checks again.
        check_macos(release_of(options.torch) if options.torch else OLDEST_TORCH, options.macos)
        return options


def check_macos(torch: Release, macos: str) -> None:
    """Raise `UsageError` if that torch does not support that macOS."""
    if release_of(macos) < (14, 0) and torch >= (2, 9):
        raise UsageError(
            f"torch 2.9 and later do not run on macOS {macos}. Add --torch 2.6 or --torch 2.4, "
            "or choose macOS 14 or later."
        )
    if release_of(macos) < (15, 0) and torch >= (2, 15):
        raise UsageError(
            f"torch 2.15 and later do not support mps on macOS {macos}. Add --torch 2.14, or choose macOS 15 or later."
        )


def _is_version(text: str) -> bool:
    return re.fullmatch(r"\d{1,3}(\.\d{1,3}){0,2}", text, re.ASCII) is not None


def _profile(text: str) -> str:
    name = "{}.{}".format(*release_of(text)) if _is_version(text) else None
    if name not in TORCH_PROFILES:
        raise UsageError(f"there is no profile for torch {text!r}. Choose from {', '.join(TORCH_PROFILES)}.")
    return name


def _macos(text: str) -> str:
    if not _is_version(text) or release_of(text) < OLDEST_MACOS:
        raise UsageError(f"cannot simulate macOS {text!r}. Give a version from 13.0 on, such as 14.4.")
    return "{}.{}".format(*release_of(text))


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d{1,20})?) ?(?:([kmgt])(?:i?b)?|b)?", text.strip().lower(), re.ASCII)
    size = int(float(match[1]) * _UNITS[match[2] or ""]) if match else 0
    if not 0 < size <= _MAX_MEMORY:
        raise UsageError(f"{text!r} is not a memory size. Give one between 1 byte and 1024TB, such as 8GB or 512MB.")
    return size


def _switched(hazards: Iterable[str], on: list[str], off: list[str]) -> tuple[str, ...]:
    """A hazard's own name counts for more than `all`."""
    added, removed = (set(_chosen("hazard", names, tables.hazard_catalog)) for names in (on, off))
    return tuple(sorted({*hazards}.difference(removed).union(added.difference(off), {*on} - {"all"})))


def _chosen(kind: str, names: Iterable[str], catalog: Callable[[], Iterable[str]]) -> list[str]:
    if not (names := list(names)):
        return []
    known = list(catalog())
    for name in names:
        if name != "all" and name not in known:
            import difflib

            guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(str(name), known, 1))
            raise UsageError(f"there is no {kind} {name!r}.{guess} `torchport sim --list-{kind}s` lists them.")
    return known if "all" in names else names
