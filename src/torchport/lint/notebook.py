"""A notebook as one Python text, with a way back from each character to its place in the JSON."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from torchport.lint.ipython import Line, python_lines
from torchport.lint.source import MAX_SOURCE_BYTES, Edit, Place, Source, Unreadable, is_notebook, splice

_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_JSON_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)


class _Piece(NamedTuple):
    """One JSON string of a cell's source."""

    start: int  # in the cells' text as it is written, with its margins
    raw_start: int  # in the JSON, inside the quotes
    raw_end: int
    cell: int
    first_line: int  # of the cell, in the Python text
    separator: str | None  # what stands between the strings of a list; None where the source is one string


def load_source(path: str, data: bytes) -> Source:
    return Notebook(path, data) if is_notebook(path) else Source(path, data)


class Notebook(Source):
    def _decode(self) -> str:
        self.encoding = "utf-8-sig" if self.data.startswith(b"\xef\xbb\xbf") else "utf-8"
        self._pieces: list[_Piece] = []
        self._lines: list[Line] = []
        try:
            self._raw = self.data.decode(self.encoding)
            notebook = json.loads(self._raw)
            metadata = notebook.get("metadata") or {}
            language = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name")
            return self._code() if (language or "python").lower().startswith("python") else ""
        except (ValueError, RecursionError) as error:
            raise Unreadable(f"it is not JSON in UTF-8 ({error})") from None
        except (AttributeError, KeyError, TypeError):
            raise Unreadable("it is not a notebook in format 4. Open it in Jupyter and save it") from None

    def _members(self, start: int) -> Iterator[tuple[Any, int, int]]:
        """The values in the JSON list or object at `start`, with their spans. Keys count as values."""
        position, decoder = start + 1, json.JSONDecoder()
        while self._raw[position := _BETWEEN_VALUES.match(self._raw, position).end()] not in "]}":  # type: ignore[union-attr]
            value, end = decoder.raw_decode(self._raw, position)
            yield value, position, end
            position = end

    def _member(self, start: int, name: str) -> tuple[Any, int, int]:
        members = self._members(start)
        return {key[0]: value for key, value in zip(members, members, strict=True)}[name]

    def _code(self) -> str:
        length = 0
        cells, cells_start, _ = self._member(self._raw.index("{"), "cells")
        if not isinstance(cells, list):
            raise TypeError
        for number, (cell, start, _) in enumerate(self._members(cells_start), 1):
            if cell["cell_type"] != "code" or not (written := "".join(cell["source"])):
                continue
            if length + len(written) > MAX_SOURCE_BYTES:
                raise Unreadable(f"its code is larger than the limit of {MAX_SOURCE_BYTES // 2**20} MiB. Split it")
            try:
                lines = python_lines(written)
            except Unreadable as error:
                self.problems.append(f"cell {number}: {error}")
                continue
            if lines:
                self._add_pieces(self._member(start, "source"), number, length)
                self._lines += lines
                length += sum(len(line.margin + line.code) for line in lines)
        return "".join(line.code for line in self._lines)

    def _add_pieces(self, source: tuple[Any, int, int], cell: int, position: int) -> None:
        strings, separator = [source], None
        if isinstance(source[0], list):
            strings = list(self._members(source[1]))
            after_colon = " " * (self._raw[source[1] - 1] == " ")
            separator = "," + (self._raw[source[1] + 1 : strings[0][1]] or after_colon)
        for text, start, end in strings:
            self._pieces.append(_Piece(position, start + 1, end - 1, cell, len(self._lines) + 1, separator))
            position += len(text)

    @cached_property
    def _margins_so_far(self) -> list[int]:
        return [0, *accumulate(len(line.margin) for line in self._lines)]

    def _written_offset(self, offset: int) -> int:
        return offset + self._margins_so_far[min(self.line_at(offset), len(self._lines))]

    def _line(self, number: int) -> Line:
        return self._lines[min(number, len(self._lines)) - 1]

    def _piece_at(self, offset: int) -> _Piece:
        return self._pieces[bisect_right(self._pieces, self._written_offset(offset), key=lambda piece: piece.start) - 1]

    def _raw_offset(self, offset: int) -> int:
        piece, offset = self._piece_at(offset), self._written_offset(offset)
        for index, match in enumerate(_JSON_CHARACTER.finditer(self._raw, piece.raw_start, piece.raw_end)):
            if index == offset - piece.start:
                return match.start()
        return piece.raw_end

    def place(self, line: int) -> Place:
        piece = self._piece_at(self.line_starts[line - 1])
        file_line = self._raw.count("\n", 0, piece.raw_start) + 1
        return Place(line - piece.first_line + 1, piece.cell, file_line)

    def column(self, offset: int) -> int:
        return super().column(offset) + len(self._line(self.line_at(offset)).margin)

    def magic_at(self, line: int) -> str:
        return self._line(line).magic

    def edited(self, edits: Iterable[Edit]) -> bytes:
        raw_edits = []
        for edit in edits:
            piece = self._piece_at(edit.start)
            line_break = "\\n" if piece.separator is None else f'\\n"{piece.separator}"'
            indented = edit.text.replace("\n", "\n" + self._line(self.line_at(edit.start)).margin)
            text = line_break.join(json.dumps(line)[1:-1] for line in indented.split("\n"))
            end = edit.end
            if end > edit.start and self._piece_at(end).cell != piece.cell:  # the line break that joins two cells
                end -= 1
            raw_edits.append(Edit(self._raw_offset(edit.start), self._raw_offset(end), text))
        return splice(self._raw, raw_edits).encode(self.encoding)
