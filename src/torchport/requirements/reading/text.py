"""The text of a file that the user names."""

import codecs
from pathlib import Path

from torchport.core.errors import UsageError


def read_text(path: Path, origin: str) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{origin}: could not read {path}: {error.strerror}. Check the path.") from None
    # PowerShell writes `pip freeze > FILE` as UTF-16. Names are ASCII, so only a comment can hold another encoding.
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
