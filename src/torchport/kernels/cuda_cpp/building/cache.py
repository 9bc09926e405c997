"""Builds kept by their content. Each is a folder that gets its name only when it is complete."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from subprocess import Popen

from torchport.compat import native_build

FOLDER = "cuda"
FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_KEPT_SECONDS = 30 * 24 * 3600  # after the last use


class CompilerFailed(Exception):
    """Its argument is what the compiler printed."""


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr((FORMAT_VERSION, parts)).encode()).hexdigest()[:24]


class Cache:
    """For one build, which may use it from several threads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._compilers: list[Popen[bytes]] = []
        self._entry_locks: dict[Path, threading.Lock] = {}
        self._lock, self._is_cancelled = threading.Lock(), False

    def place(self, kind: str, digest: str) -> Path:
        return self._folder / f"{kind}-{digest}.d"

    def has(self, entry: Path) -> bool:
        """An entry that has lost a file, or a part of one, is built again."""
        try:
            sizes = json.loads((entry / _MANIFEST).read_bytes())
            if any((entry / name).stat().st_size != size for name, size in sizes.items()):
                return False
        except (OSError, ValueError, AttributeError):
            return False
        with contextlib.suppress(OSError):  # a read-only cache still serves
            os.utime(entry)
        return True

    def ensure(self, entry: Path, title: str, fill: Callable[[Path], object]) -> Path:
        """`fill` is given an empty folder. Of several processes that want the entry, one calls it."""
        if self.has(entry):
            return entry
        draft = entry.with_suffix(".draft")
        among_threads = self._entry_locks.setdefault(entry, threading.Lock())
        with among_threads, native_build.locked(entry.with_suffix(".lock"), title):
            if self.has(entry):
                return entry
            # A compiler that was killed may still be clearing its own folder away, so this one gets another.
            (scratch := draft / os.urandom(4).hex()).mkdir(parents=True)
            try:
                fill(scratch)
                files = (file for file in scratch.rglob("*") if file.is_file())
                sizes = {str(file.relative_to(scratch)): file.stat().st_size for file in files}
                (scratch / _MANIFEST).write_text(json.dumps(sizes))
                shutil.rmtree(entry, ignore_errors=True)
                scratch.rename(entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        return entry

    def run(self, command: Sequence[object], scratch: Path) -> None:
        with self._lock:
            if self._is_cancelled:
                raise CompilerFailed("cancelled")
            self._compilers.append(compiler := native_build.start_compiler(list(map(str, command)), str(scratch)))
        if (output := native_build.complaints_of(compiler)) is not None:
            raise CompilerFailed(output)

    def cancel(self) -> None:
        """End the compilers that are running, and start no more."""
        with self._lock:
            self._is_cancelled = True
            for compiler in self._compilers:
                assert compiler.stdin is not None
                compiler.stdin.close()

    def remove_unused(self) -> None:
        for path in self._folder.glob("*-*.*"):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime < _KEPT_SECONDS:
                    continue
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
