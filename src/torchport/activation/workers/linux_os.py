"""Functions of `os` that Linux has and macOS lacks. CUDA programs call them to count workers and to tune reading."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable

from torchport.core.runtime import Runtime

_ADVICE = ("NORMAL", "RANDOM", "SEQUENTIAL", "WILLNEED", "DONTNEED", "NOREUSE")  # in the order of Linux's numbers


def install(runtime: Runtime) -> None:
    chosen: dict[int, set[int]] = {}  # by process, with 0 for this one, so that a forked child inherits it

    def count(name: str, replacement: str) -> None:
        runtime.events.substitution(f"os.{name}", replacement, "same", "linux-function").hit()

    def every_core() -> set[int]:
        return set(range(os.cpu_count() or 1))

    def sched_getaffinity(pid: int, /) -> set[int]:
        return set(chosen.get(0 if pid == os.getpid() else pid) or every_core())

    def sched_setaffinity(pid: int, mask: Iterable[int], /) -> None:
        if not (cores := every_core().intersection(mask)):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        count("sched_setaffinity", "nothing: macOS chooses the cores")
        chosen[0 if pid == os.getpid() else pid] = cores

    def posix_fadvise(fd: int, offset: int, length: int, advice: int, /) -> None:
        os.fstat(fd)
        count("posix_fadvise", "nothing: it is only advice")

    supplied = {
        **{each.__name__: each for each in (sched_getaffinity, sched_setaffinity, posix_fadvise)},
        **{f"POSIX_FADV_{name}": number for number, name in enumerate(_ADVICE)},
        "fdatasync": os.fsync,
    }
    for name, value in supplied.items():
        if not hasattr(os, name):
            runtime.ledger.set(os, name, value)
