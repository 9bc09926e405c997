"""Finding the user's code in the call stack."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_NOT_THE_PROGRAM = ("<frozen ", "<eval_with_key", PACKAGE_FOLDER)  # our sitecustomize is in no package
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


class ModuleSet(dict[object, bool]):
    """Module names, each with its submodules. `modules[name]` says if one is covered, at the speed of a dict."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._excluded: set[str] = set()

    def add(self, name: str) -> None:
        self._names.add(name)
        self.clear()

    def discard(self, name: str) -> None:
        self._names.discard(name)
        self.clear()

    def exclude(self, name: str) -> None:
        """Take a submodule out. A name that was added for it, or for one inside it, still counts."""
        self._excluded.add(name)
        self.clear()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return self[name]

    def __missing__(self, name: object) -> bool:
        parts = str(name).split(".")
        inside_out = (".".join(parts[:end]) for end in range(len(parts), 0, -1))
        nearest = next((each for each in inside_out if each in self._names or each in self._excluded), None)
        self[name] = nearest in self._names
        return self[name]


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__") or "").partition(".")[0]


def is_installed(file: str) -> bool:
    """Whether a file belongs to an installed library or to Python, rather than to the user's project."""
    return any(part in file for part in _INSTALLED) or file.startswith((_STANDARD_LIBRARY, *_NOT_THE_PROGRAM))


def user_frame(frame: FrameType | None = None) -> FrameType | None:
    """The innermost frame of the user's own code; failing that, of a library other than torch."""
    frame, library = frame or sys._getframe(1), None
    while frame is not None:
        file = frame.f_code.co_filename
        if package_of(frame) not in ("torch", "torchport") and not file.startswith(_NOT_THE_PROGRAM):
            if any(part in file for part in _INSTALLED):
                library = library or frame
            elif not file.startswith(_STANDARD_LIBRARY):
                # A console script such as `pytest` or `torchrun` says less than the library that it starts.
                is_entry_script = frame.f_back is None and os.path.basename(os.path.dirname(file)) == "bin"
                return library if is_entry_script and library else frame
        frame = frame.f_back
    return library


def user_line(frame: FrameType | None = None) -> tuple[str | None, int | None]:
    found = user_frame(frame)
    if found is None and (threading := sys.modules.get("threading")):
        # Autograd's device thread has no frames of the user's: name the line that waits for it.
        waiting = sys._current_frames().get(threading.main_thread().ident)
        found = user_frame(waiting) if waiting else None
    return (found.f_code.co_filename, found.f_lineno) if found else (None, None)
