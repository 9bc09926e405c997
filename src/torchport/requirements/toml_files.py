"""Reading a TOML file."""

import sys
from pathlib import Path
from typing import Any

from torchport.core.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_toml(path: Path) -> dict[str, Any]:
    """Its tables, or none if there is no such file."""
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
    except (OSError, ValueError) as error:
        raise UsageError(f"could not read {path}: {error}. Correct that file.") from None
