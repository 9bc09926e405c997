"""When a project was last worked on."""

import datetime
import subprocess
from collections.abc import Sequence
from pathlib import Path


def last_commit(folder: Path, files: Sequence[str]) -> datetime.date | None:
    """The day, in UTC, of the last commit to the project that one of these files in `folder` describes.

    An untracked file has none: it may merely lie inside another repository, such as a home folder's.
    """
    folder = folder.resolve()
    around = [folder, *folder.parents]
    # On a Mac without the developer tools, starting git opens a dialog.
    root = next((each for each in around if (each / ".git").exists()), None)
    if root is None or not _git(folder, "ls-files", "--", *(f":(literal){name}" for name in files)):
        return None
    # A folder such as requirements/ rests for years while the code above it moves on.
    project = next(each for each in around if each == root or _git(each, "ls-files", "--", "*.py", "*.ipynb"))
    seconds = _git(project, "log", "-1", "--no-show-signature", "--format=%ct", "--", ".").strip()
    return datetime.datetime.fromtimestamp(int(seconds), datetime.timezone.utc).date() if seconds.isdigit() else None


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return b""
