"""Which releases of torch torchport supports."""

from __future__ import annotations

import re

Release = tuple[int, int]

OLDEST_TORCH: Release = (2, 9)
NEWEST_TESTED_TORCH: Release = (2, 16)


def release_of(version: str) -> Release:
    """(2, 13) for "2.13.0+cpu", and (14, 0) for "14"."""
    major, minor = [*re.findall(r"\d+", version), "0"][:2]
    return int(major), int(minor)


def release_name(release: Release) -> str:
    return f"{release[0]}.{release[1]}"


def untested_notice(version: str) -> str | None:
    """The line that a torch newer than any tested gets."""
    if release_of(version) <= NEWEST_TESTED_TORCH:
        return None
    return f"torch {version} is newer than {release_name(NEWEST_TESTED_TORCH)}, the newest release that was tested."


def how_to_get_a_supported_torch() -> str:
    return f"Upgrade torchport, or install a tested torch: pip install 'torch=={release_name(NEWEST_TESTED_TORCH)}.*'."
