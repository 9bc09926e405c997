"""When a project was last worked on."""

import datetime
import subprocess
from pathlib import Path


def last_commit(folder: Path) -> datetime.date | None:
    """The day, in UTC, of the last commit that changed a file under `folder`, if git knows one."""
    folder = folder.resolve()
    # On a Mac without the developer tools, starting git opens a dialog.
    if not any((each / ".git").exists() for each in (folder, *folder.parents)):
        return None
    command = ["git", "log", "-1", "--no-show-signature", "--format=%ct", "--", "."]
    try:
        seconds = int(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)
    except (OSError, subprocess.CalledProcessError, ValueError):
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc).date()
