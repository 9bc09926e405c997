"""The other files of the project that a module belongs to."""

from __future__ import annotations

import ast
import itertools
import os
import re
import warnings
from collections.abc import Collection, Iterator
from types import FrameType

from torchport.core.callers import is_installed

MAX_ENTRIES = 5000  # of folders, so that a data set inside the package costs no time
MAX_SOURCE_BYTES = 2**20
MAX_FILES = 40  # that are parsed


def files_that_mention(words: Collection[str], frame: FrameType) -> Iterator[ast.Module]:
    """Those that led to `frame`, and those of its package or folder. Installed libraries are not searched."""
    own = os.path.abspath(frame.f_code.co_filename)
    files = dict.fromkeys(map(os.path.abspath, [*_callers(frame), *_neighbours(frame)]))
    pattern = re.compile(r"\b({})\b".format("|".join(map(re.escape, words))).encode())
    trees = (_parse(file, pattern) for file in files if file != own and not is_installed(file))
    return itertools.islice(filter(None, trees), MAX_FILES if words else 0)


def _callers(frame: FrameType | None) -> Iterator[str]:
    while frame is not None:
        if frame.f_code.co_filename.endswith(".py"):
            yield frame.f_code.co_filename
        frame = frame.f_back


def _neighbours(frame: FrameType) -> Iterator[str]:
    file, package = frame.f_code.co_filename, frame.f_globals.get("__package__") or ""
    if is_installed(file) or frame.f_globals.get("__name__") == "__main__":  # nothing imports a script
        return
    folders = [os.path.join(os.path.dirname(file), *[os.pardir] * package.count("."))]
    for entry in itertools.islice(_entries(folders), MAX_ENTRIES):
        if entry.name.endswith(".py"):
            yield entry.path
        elif package and entry.name.isidentifier() and entry.is_dir(follow_symlinks=False):
            folders.append(entry.path)


def _entries(folders: list[str]) -> Iterator[os.DirEntry[str]]:
    for folder in folders:  # which grows meanwhile
        try:
            with os.scandir(folder) as entries:
                yield from entries
        except OSError:
            continue


def _parse(file: str, pattern: re.Pattern[bytes]) -> ast.Module | None:
    try:
        with open(file, "rb") as stream:
            text = stream.read(MAX_SOURCE_BYTES + 1)
        if len(text) > MAX_SOURCE_BYTES or not pattern.search(text):
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gives the file's own warnings when it imports it
            return ast.parse(text)
    except (OSError, SyntaxError, ValueError):
        return None
