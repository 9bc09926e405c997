"""A private folder through which every process of a run reports to the one that started it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from typing import Any

from torchport.core.files import write_atomically


class Spool:
    def __init__(self, folder: str) -> None:
        self.folder = folder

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

    def write(self, process: str, record: dict[str, Any]) -> None:
        write_atomically(os.path.join(self.folder, f"{process}.json"), json.dumps(record, default=str).encode())

    def records(self) -> list[dict[str, Any]]:
        """Each process's latest record, oldest process first."""
        records = []
        with contextlib.suppress(OSError):  # the program may have emptied the temporary folder
            for name in sorted(os.listdir(self.folder)):
                if name.endswith(".json"):
                    with open(os.path.join(self.folder, name), "rb") as file:
                        records.append(json.load(file))
        return records

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
