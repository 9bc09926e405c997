"""The oldest torch that a project says it works with. The files are only read, and setup.py is never run."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator

from torchport.lint.spelling import Release

_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "*require*.txt", "requirements/*.txt", "*env*.y*ml")
_MAX_BYTES = 2**20
_BOUND = r"(?:[<>=!~]=?=?|\^)?\s*\d+(?:\.[\d*]+)*[\w.+]*"
# pip's and conda's `torch>=1.5,<2`, and Poetry's `torch = "^1.5"` or `torch = {version = ">=1.5"}`.
_REQUIREMENT = re.compile(
    r"(?<![\w./-])(?:py)?torch(?:\[[^]\n]*\])?[ \t]*"
    r"(?:=[ \t]*(?:\[?\s*\{[^}\n]*?version[ \t]*=[ \t]*)?[\"']|\(|(?=[<>=!~])|(?<=[ \t])(?=\d))"
    rf"[ \t]*({_BOUND}(?:[ \t]*(?:,|\|\|?)[ \t]*{_BOUND})*)",
    re.IGNORECASE,
)


class DeclaredTorch:
    def __init__(self) -> None:
        self._by_folder: dict[str, Release | None] = {}

    def oldest(self, folder: str) -> Release | None:
        """By the nearest folder that names a release, up to the top of the repository."""
        if folder not in self._by_folder:
            found = min(_oldest_in(folder), default=None)
            is_top = folder == os.path.dirname(folder) or os.path.exists(os.path.join(folder, ".git"))
            self._by_folder[folder] = found if found or is_top else self.oldest(os.path.dirname(folder))
        return self._by_folder[folder]


def _oldest_in(folder: str) -> Iterator[Release]:
    for path in (path for name in _FILES for path in glob.glob(os.path.join(glob.escape(folder), name))):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                data = file.read(_MAX_BYTES)
            text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
            for match in _REQUIREMENT.finditer(re.sub(r"#.*", "", text)):
                yield from map(_lowest, re.split(r"\|+", match[1]))


def _lowest(bounds: str) -> Release:
    """An upper bound alone admits every older release."""
    lower = re.findall(r"(?:^|,)\s*(?:>=?|=+|~=?|\^)?\s*(\d+)(?:\.(\d+))?", bounds)
    return max(((int(major), int(minor or 0)) for major, minor in lower), default=(0, 0))
