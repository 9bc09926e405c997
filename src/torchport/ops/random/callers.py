"""What the call stack says about a draw."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType

from torchport.core.callers import package_of


def _own_callers() -> Iterator[FrameType]:
    """torchport's frames between the program and this folder."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and (package := package_of(frame)) in ("torch", "torchport"):
        if package == "torchport" and frame.f_globals["__package__"] != __package__:
            yield frame
        frame = frame.f_back


def is_in_factory() -> bool:
    return any(frame.f_globals["__name__"].startswith("torchport.redirect.placement.") for frame in _own_callers())


def is_in_stand_in() -> bool:
    """Whether the draw takes the place of one inside a package's own kernel. Its constructors draw with torch's."""
    names = [each.f_code.co_name for each in _own_callers() if ".standins." in each.f_globals["__name__"]]
    return bool(names) and "__init__" not in names
