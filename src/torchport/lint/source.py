"""Reading a file as Python text, and changing it without touching any other byte."""

from __future__ import annotations

import ast
import os
import re
import stat
import tokenize
import warnings
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from torchport.lint.newer_syntax import newer_syntax

MAX_SOURCE_BYTES = 4 * 2**20
MAX_NOTEBOOK_BYTES = 64 * 2**20
TOO_DEEP = "it is nested too deeply for Python's parser. Split the longest expression"
LINE_END = re.compile(r"\r\n|\r|\n")


class Unreadable(Exception):
    """Why a file is skipped."""


class Edit(NamedTuple):
    """Replace `Source.text[start:end]`. A "\\n" in `text` stands for the file's own line ending."""

    start: int
    end: int
    text: str


class Place(NamedTuple):
    line: int  # within the cell, in a notebook
    cell: int | None
    file_line: int


def read_bytes(path: str) -> bytes:
    limit = MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_SOURCE_BYTES
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise Unreadable("it is not a regular file")
        with open(path, "rb") as file:
            data = b"" if (too_large := os.fstat(file.fileno()).st_size > limit) else file.read()
    except OSError as error:
        raise Unreadable(f"it cannot be read ({error.strerror})") from None
    if too_large:
        raise Unreadable(f"it is larger than the limit of {limit // 2**20} MiB. Split it or exclude it")
    return data


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def parse(text: str) -> ast.Module:
    if "\r" in text:  # Python versions differ on a lone CR
        text = LINE_END.sub("\n", text)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except SyntaxError as error:
        if cause := newer_syntax(text, error):
            raise Unreadable(cause) from None
        where = f"line {error.lineno}: " if error.lineno else ""
        raise Unreadable(f"it does not parse ({where}{error.msg})") from None
    except ValueError as error:
        raise Unreadable(f"it does not parse ({error})") from None
    except (RecursionError, MemoryError):
        raise Unreadable(TOO_DEEP) from None


def splice(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits that do not overlap. Insertions at one position keep their order."""
    pieces, position = [], 0
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [text[position : edit.start], edit.text]
        position = edit.end
    return "".join([*pieces, text[position:]])


class Source:
    """A Python file."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data = path, data
        self.problems: list[str] = []  # parts that were skipped
        self.text = self._decode()

    def _decode(self) -> str:
        try:
            first_lines = iter(self.data[:4096].splitlines(keepends=True))
            # Python accepts a coding line that is itself not UTF-8; `tokenize` does not.
            self.encoding, _ = tokenize.detect_encoding(lambda: next(first_lines, b"").decode("latin-1").encode())
            if self.data.startswith(b"\xef\xbb\xbf"):
                self.encoding = "utf-8-sig"
            return self.data.decode(self.encoding)
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise Unreadable(f"it cannot be decoded ({error}). Save it as UTF-8 or correct its coding line") from None

    @cached_property
    def line_starts(self) -> list[int]:
        if "\r" not in self.text:  # several times faster
            return [0, *accumulate(len(line) + 1 for line in self.text.split("\n")[:-1])]
        return [0, *(match.end() for match in LINE_END.finditer(self.text))]

    def line_at(self, offset: int) -> int:
        return bisect_right(self.line_starts, offset)

    def line(self, number: int) -> str:
        """The text of a line, without its ending."""
        starts = self.line_starts
        return self.text[starts[number - 1] : starts[number] if number < len(starts) else None].rstrip("\r\n")

    def offset(self, line: int, byte_column: int) -> int:
        """`ast` counts columns in UTF-8 bytes."""
        text = self.line(line)
        column = byte_column if text.isascii() else len(text.encode()[:byte_column].decode(errors="ignore"))
        return self.line_starts[line - 1] + column

    def place(self, line: int) -> Place:
        return Place(line, None, line)

    def column(self, offset: int) -> int:
        """In characters, from 1, in the line as it is written."""
        return offset - self.line_starts[self.line_at(offset) - 1] + 1

    def magic_at(self, line: int) -> str:
        """The name of the IPython magic that gets this line as its argument, such as "timeit", else ""."""
        return ""

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The file's bytes after `edits`."""
        if self.text.encode(self.encoding) != self.data:
            raise Unreadable(f"{self.encoding} would not write its bytes back unchanged. Save it as UTF-8")
        with_endings = (edit._replace(text=edit.text.replace("\n", self._ending_near(edit.start))) for edit in edits)
        return splice(self.text, with_endings).encode(self.encoding)

    def _ending_near(self, offset: int) -> str:
        match = LINE_END.search(self.text, offset) or LINE_END.search(self.text)
        return match.group() if match else "\n"
