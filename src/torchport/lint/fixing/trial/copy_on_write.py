"""Runs in each of the test's processes. The copy links to the user's large files, and a write must not follow."""

from __future__ import annotations

import fcntl
import functools
import os
import shutil
import sys
import threading
from typing import Any

HOOK = "torchport.lint.fixing.trial.copy_on_write:start"
VARIABLE = "_TORCHPORT_FIX_COPY"  # the copy's folder
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For the calls that change a folder's entries: the places of each path, and of its `dir_fd`, among the arguments.
_ENTRIES = {
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.mkdir": [(0, 2)],
    "os.rename": [(0, 2), (1, 3)],
    "os.symlink": [(1, 2)],
}


def start() -> None:
    links, torch = _Links(os.environ[VARIABLE]), sys.modules["torch"]
    sys.addaudithook(links.on_audit)
    if save := getattr(torch, "save", None):

        @functools.wraps(save)
        def save_to_the_copy(obj: Any, f: Any, *arguments: Any, **options: Any) -> None:
            links.detach(f, keeps_content=False)  # torch opens the file in C++, which raises no audit event
            save(obj, f, *arguments, **options)

        torch.save = save_to_the_copy  # type: ignore[attr-defined]


class _Links:
    def __init__(self, folder: str) -> None:
        self._inside = os.path.join(folder, "")
        self._busy = threading.local()

    def on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITES:
            self.detach(arguments[0], keeps_content=not arguments[2] & os.O_TRUNC)
        elif event == "shutil.rmtree":
            self.detach(arguments[0])
        elif event in _ENTRIES:
            for path, folder in _ENTRIES[event]:
                if arguments[folder] in (None, -1):
                    self.detach(os.path.dirname(os.path.abspath(arguments[path])))

    def detach(self, path: Any, *, keeps_content: bool = True) -> None:
        """Put a real folder or file in the place of each link by which `path` leaves the copy."""
        if not isinstance(path, str | bytes | os.PathLike) or getattr(self._busy, "is_set", False):
            return
        path = os.path.abspath(os.fsdecode(path))
        if "__pycache__" in path or not self._way_out(path):
            return
        self._busy.is_set, lock = True, os.open(self._inside, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            while link := self._way_out(path):
                _replace_link(link, keeps_content=keeps_content)
        finally:
            os.close(lock)
            self._busy.is_set = False

    def _way_out(self, path: str) -> str:
        """The first link on `path` that leads out of the copy, to a file or a folder."""
        if not path.startswith(self._inside):
            return ""
        here, names = self._inside, path[len(self._inside) :].split(os.sep)
        for index, name in enumerate(names):
            here = os.path.join(here, name)
            if os.path.islink(here) and (os.path.isdir(here) or os.path.isfile(here)):
                target = os.path.join(os.path.dirname(here), os.readlink(here), *names[index + 1 :])
                target = os.path.normpath(target)
                return self._way_out(target) if os.path.join(target, "").startswith(self._inside) else here
        return ""


def _replace_link(link: str, *, keeps_content: bool) -> None:
    original = os.path.realpath(link)
    names = os.listdir(original) if os.path.isdir(original) else None
    os.unlink(link)
    if names is not None:
        os.mkdir(link)
        for name in names:
            os.symlink(os.path.join(original, name), os.path.join(link, name))
    elif keeps_content:
        shutil.copy2(original, link)
    else:
        open(link, "x").close()
