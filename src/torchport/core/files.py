"""Writing files so that a crash leaves the old content or the new, never a part."""

import contextlib
import os
import stat


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace `path` (through symbolic links), keeping its permissions."""
    target = os.path.realpath(path)
    try:
        mode = os.stat(target).st_mode
    except FileNotFoundError:
        mode = None
    if mode is not None and not stat.S_ISREG(mode):  # a pipe or device must not be replaced by a file
        with open(target, "wb") as stream:
            stream.write(data)
        return
    folder = os.path.dirname(target)
    draft = os.path.join(folder, f".torchport-{os.urandom(6).hex()}.tmp")
    try:
        _write_draft(folder, draft, data)
        if mode is not None:
            os.chmod(draft, stat.S_IMODE(mode))
        os.replace(draft, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def _write_draft(folder: str, draft: str, data: bytes) -> None:
    # On Linux the draft gets its name only when complete, so that even kill -9 leaves no partial file.
    with contextlib.suppress(AttributeError, OSError), contextlib.ExitStack() as stack:
        directory = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, directory)
        nameless = stack.enter_context(open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb"))
        nameless.write(data)
        nameless.flush()
        os.link(f"/proc/self/fd/{nameless.fileno()}", draft, src_dir_fd=directory)
        return
    with open(draft, "xb") as stream:
        stream.write(data)
