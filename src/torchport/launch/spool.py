"""A private folder through which every process of a run reports to the one that started it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

from torchport.core.files import write_atomically

JOURNAL = "journal"


class Spool:
    def __init__(self, folder: str, launcher: int | None = None) -> None:
        self.folder, self._launcher = folder, launcher
        self._journal: tuple[int, os.stat_result] | None = None

    @classmethod
    def create(cls) -> Spool | None:
        """A new spool, or None if no temporary folder can be written."""
        # Left to choose, `tempfile` would fall back on the working directory, and fix its choice for the program too.
        for parent in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/dev/shm", os.environ.get("TEMP"))):
            with contextlib.suppress(OSError):
                return cls(tempfile.mkdtemp(prefix="torchport-", dir=os.path.abspath(parent)))
        return None

    def claim(self, flag: str) -> bool:
        """Raise a flag; true for the one process that did so first. An empty file fits even on a full disk."""
        try:
            os.close(os.open(os.path.join(self.folder, flag), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError:
            return False
        return True

    def has(self, flag: str) -> bool:
        return os.path.exists(os.path.join(self.folder, flag))

    def open_journal(self, create: bool = False) -> None:
        """A file that all keep open, so that what is added to it outlasts a program that empties the folder."""
        flags = os.O_RDWR | os.O_APPEND | (os.O_CREAT if create else 0)
        with contextlib.suppress(OSError):
            descriptor = os.open(os.path.join(self.folder, JOURNAL), flags, 0o600)
            self._journal = descriptor, os.fstat(descriptor)

    @property
    def was_emptied(self) -> bool:
        return self._journal is not None and not self.has(JOURNAL)

    def add_to_journal(self, process: str, record: dict[str, Any]) -> bool:
        if (descriptor := self._journal_descriptor()) is None or not self._is_awaited():
            return False
        line = b"\n" + json.dumps([process, record], default=str).encode() + b"\n"
        try:
            return os.write(descriptor, line) == len(line)
        except OSError:
            return False

    def _journal_descriptor(self) -> int | None:
        """The program may have closed it, and opened a file of its own under that number."""
        with contextlib.suppress(OSError):
            if self._journal is not None and os.path.samestat(os.fstat(self._journal[0]), self._journal[1]):
                return self._journal[0]
        return None

    def _is_awaited(self) -> bool:
        if self._launcher is None:
            return False
        try:
            os.kill(self._launcher, 0)
        except OSError:
            return False
        return True

    def write(self, process: str, record: dict[str, Any]) -> None:
        if not os.path.isdir(self.folder) and self._journal_descriptor() is None and self._is_awaited():
            os.makedirs(self.folder, 0o700, exist_ok=True)
        write_atomically(os.path.join(self.folder, f"{process}.json"), json.dumps(record, default=str).encode())

    def records(self) -> list[dict[str, Any]]:
        """Each process's latest record, oldest process first."""
        found = list(self._journal_entries())
        with contextlib.suppress(OSError):  # the program may have emptied the temporary folder
            for name in os.listdir(self.folder):
                if name.endswith(".json"):
                    with contextlib.suppress(OSError, ValueError), open(os.path.join(self.folder, name), "rb") as file:
                        found.append((name.removesuffix(".json"), json.load(file)))
        latest = dict(sorted(found, key=lambda entry: (entry[0], entry[1].get("serial", 0))))
        return list(latest.values())

    def _journal_entries(self) -> Iterator[tuple[str, dict[str, Any]]]:
        if self._journal is not None:
            with open(self._journal[0], "rb", closefd=False) as file:
                file.seek(0)
                for line in file:
                    with contextlib.suppress(ValueError):  # empty, or cut short by a full disk
                        yield tuple(json.loads(line))

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
