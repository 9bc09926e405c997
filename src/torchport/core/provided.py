"""The stand-ins that `torchport install` recorded for this environment.

They belong to the environment, as the packages that they replace would: every project that shares it sees them all.
"""

import os
import site
import sys
from collections.abc import Iterable

from torchport.core.errors import UsageError
from torchport.core.files import write_atomically

FORMAT = 1


def places() -> tuple[str, ...]:
    """The environment's file, then the user's if this Python reads packages that were installed with `--user`."""
    roots = (sys.prefix, site.getuserbase()) if site.ENABLE_USER_SITE else (sys.prefix,)
    return tuple(os.path.join(root, "share", "torchport", "provided.json") for root in roots)


def remembered() -> tuple[str, ...]:
    """The import names of the recorded stand-ins. A file that cannot be read raises UsageError."""
    return tuple(sorted({name for path in places() for name in _read(path)}))


def remember(names: Iterable[str]) -> str:
    """Add import names to the record, and return its path."""
    import json

    for path in places():
        text = json.dumps({"format": FORMAT, "stand_ins": sorted({*_read(path), *names})}, indent=1)
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomically(path, f"{text}\n".encode())
        except OSError as error:
            problem = f"could not write {path}: {error.strerror}"
        else:
            return path
    raise UsageError(f"{problem}. Use an environment that you may write to, or run the program with --provide.")


def _read(path: str) -> list[str]:
    if not os.path.exists(path):
        return []
    import json

    try:
        with open(path, "rb") as stream:
            record = json.load(stream)
        if record["format"] != FORMAT:
            raise UsageError(f"{path} has format {record['format']}, not {FORMAT}. Upgrade torchport, or delete it.")
        names = record["stand_ins"]
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return names
        problem = "stand_ins is not a list of names"
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        problem = f"{type(error).__name__}: {error}"
    raise UsageError(f"could not read {path} ({problem}). Delete it, and repeat `torchport install`.")
