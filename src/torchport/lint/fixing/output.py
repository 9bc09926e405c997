"""Writing the planned content, or showing it as a patch."""

from __future__ import annotations

import contextlib
import difflib
import io
import os
import signal
from collections.abc import Iterator

from torchport.core.files import write_atomically
from torchport.lint.fixing.plan import NewContent
from torchport.lint.source import Unreadable, read_bytes


def write(changes: list[NewContent], skipped: list[tuple[str, str]]) -> list[NewContent]:
    """Returns those that were written."""
    written = []
    with _signals_held():
        for change in changes:
            path, before, after, _ = change
            try:
                if (read_bytes(path) if os.path.lexists(path) else None) != before:
                    raise Unreadable("it changed while it was being fixed. Run the command again")
                write_atomically(path, after)
                written.append(change)
            except Unreadable as error:
                skipped.append((path, str(error)))
            except OSError as error:
                skipped.append((path, f"it cannot be written ({error.strerror}) and is unchanged"))
            if before is None and skipped and skipped[-1][0] == path:
                break  # new modules come first, and the other files would import this one
    return written


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Ctrl-C waits for the last file, so that a function and its callers change together."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def patch(change: NewContent) -> bytes:
    """A unified diff of the bytes, for `git apply` or `patch -p1`."""
    path = os.fsencode(os.path.relpath(change.path))
    before, after = (io.BytesIO(data).readlines() for data in (change.before or b"", change.after))
    old_name = b"/dev/null" if change.before is None else _quoted(b"a/" + path)
    lines = difflib.diff_bytes(difflib.unified_diff, before, after, old_name, _quoted(b"b/" + path))
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def _quoted(path: bytes) -> bytes:
    if not any(byte <= 32 or byte in b'"\\\x7f' for byte in path):
        return path
    return b'"%s"' % b"".join(b"\\%03o" % byte if byte < 32 or byte in b'"\\\x7f' else bytes([byte]) for byte in path)
