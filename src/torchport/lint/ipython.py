"""A notebook cell as plain Python. Each character keeps its place, so that findings and edits lead back to the cell."""

from __future__ import annotations

import contextlib
import os
import re
from typing import NamedTuple

from torchport.lint.source import Unreadable, parse

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)")
_PROMPT = re.compile(r"[ \t]*(?:(?:>>>|\.\.\.)(?: |(?=\s))|In \[\d*\]: |\.{3,}: ?)")
_FIRST_PROMPT = re.compile(r"[ \t]*(?:>>> |In \[\d*\]: )")
_CELL_MAGIC = re.compile(r"[ \t]*%%(\w*)(.*)")
# Magics whose argument is a statement, and their options that take a value.
_RUNS_A_STATEMENT = {"time": "", "timeit": "nrpv", "prun": "lsTD", "memit": "rtic", "lprun": "fmuTD", "mprun": "fT"}
_RUNS_A_STATEMENT |= {"debug": "b"}
_RUNS_THE_CELL = {*_RUNS_A_STATEMENT, "capture", "python", "python3"}
_ASSIGNMENT = r"(?:[\w(\[*][\w.,:*+/()\[\]'\" \t-]*=[ \t]*(?=[%!]))?"
_ESCAPED = re.compile(rf"([ \t]*{_ASSIGNMENT})(?:%+[ \t]*(\w*)|[!?,;/])")
_HELP = re.compile(r"([ \t]*)()[\w.*()\[\]-]+\?\??\s*$")
# IPython runs these without their `%` in a cell of one line.
_AUTOMAGIC = re.compile(
    r"([ \t]*)(pip|conda|mamba|micromamba|uv|cd|ls|ll|cat|cp|mv|rm|rmdir|mkdir|man|less|more|env|set_env|run|load"
    r"|load_ext|reload_ext|autoreload|matplotlib|pylab|config|time|timeit|prun|who|whos|history|reset|store|pinfo"
    r"|pushd|popd|sx|system|tensorboard|pycat|pdb|precision|xmode|alias|save|edit|debug)(?=[ \t]+[^=,\s])"
)
_TOKEN = re.compile(r"""#.*|\\(?:\r\n|[\s\S])|\"\"\"|'''|["'()\[\]{}]""")
_STRING_PART = re.compile(r"""\\(?:\r\n|[\s\S])|\"\"\"|'''|["']""")


class Line(NamedTuple):
    margin: str  # the indentation or prompt that IPython removes
    code: str  # the rest, with its ending
    magic: str  # the magic that is given this line


def python_lines(cell: str) -> list[Line]:
    """The cell's lines with IPython's own syntax blanked; none for a cell in another language."""
    # The added ending must not merge with a last "\r".
    written = _LINE.findall(cell + ("\r" if cell.endswith("\r") else "\n"))
    header: list[Line] = []
    magic = ""
    for index, line in enumerate(written):
        if match := _CELL_MAGIC.match(line):
            if not (magic := _python_magic(match[1], match[2], magic)):
                return []
            header += [Line("", _blank(earlier), magic) for earlier in written[len(header) : index]]
            header.append(Line("", _statement_of(line, 0, match.start(2), match[1]), magic))
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    body = _without_margins(written[len(header) :], magic)
    try:
        parse("".join(line.code for line in body))
    except Unreadable:
        if magic == "writefile":
            raise
        body = _without_escapes(body)
        parse("".join(line.code for line in header + body))
    return header + body


def _python_magic(name: str, arguments: str, outer: str) -> str:
    """What to call a cell magic whose body is Python, else ""."""
    if name in ("writefile", "file"):
        return "writefile" if re.search(r"\.pyw?['\"]?\s*$", arguments) else ""
    if name == "script":
        return "python" if re.search(r"(?<!\S)python[\d.]*(?!\S)", arguments) else ""
    if name not in _RUNS_THE_CELL:
        return ""
    return outer if outer == "timeit" else name.rstrip("3")


def _without_margins(lines: list[str], magic: str) -> list[Line]:
    code = [line for line in lines if line.strip() and not line.lstrip().startswith("#")]
    if any(map(_FIRST_PROMPT.match, code[:1])):
        margins = [match[0] if (match := _PROMPT.match(line)) else "" for line in lines]
    else:
        first = code[0] if code else ""
        indentation = first[: len(first) - len(first.lstrip(" \t"))]
        margins = [os.path.commonprefix([line, indentation]) for line in lines]
    return [Line(margin, line[len(margin) :], magic) for margin, line in zip(margins, lines, strict=True)]


def _without_escapes(lines: list[Line]) -> list[Line]:
    """A `%` or `!` is IPython's only at the start of a statement, or of an assignment's value."""
    is_one_line = sum(bool(line.code.strip()) for line in lines) == 1
    result, scanner, continues_escape = [], _Scanner(), False
    for line in lines:
        code = line.code
        match = _ESCAPED.match(code) or _HELP.match(code) if scanner.is_idle else None
        if continues_escape:
            line = line._replace(code=_blank(code))
        elif match or (is_one_line and (match := _AUTOMAGIC.match(code))):
            start, name = len(match[1]), match[2] or ""
            line = Line(line.margin, _statement_of(code, start, match.end(), name), name or line.magic)
        else:
            scanner.read(code)
        continues_escape = bool(continues_escape or match) and code.rstrip("\r\n").endswith("\\")
        result.append(line)
    return result


def _statement_of(line: str, start: int, end: int, magic: str) -> str:
    """The line with `line[start:end]`, a magic's name, blanked. Its argument stays if that is a statement."""
    if magic in _RUNS_A_STATEMENT:
        valued = f"-[{_RUNS_A_STATEMENT[magic] or '-'}][ \\t]*\\S+"
        end += re.match(rf"(?:[ \t]+(?:{valued}|--?[A-Za-z-]+))*[ \t]*", line[end:]).end()  # type: ignore[union-attr]
        filler = "" if line[:start].strip() else "0;"
        # A loop cannot follow the filler, but its body can.
        colons = re.finditer(":", line[end:]) if re.match(r"(for|while|with)\b", line[end:]) else ()
        for cut in (end, *(end + colon.end() for colon in colons)):
            kept = line[:start] + filler.ljust(cut - start) + line[cut:]
            with contextlib.suppress(Unreadable):
                parse(kept.lstrip(" \t"))
                return kept
    return line[:start] + "0" + _blank(line[start + 1 :])


def _blank(text: str) -> str:
    return re.sub(r"[^\r\n]", " ", text)


class _Scanner:
    """Follows brackets, strings and backslashes from line to line."""

    def __init__(self) -> None:
        self._depth, self._quote, self._is_continued = 0, "", False

    @property
    def is_idle(self) -> bool:
        return not (self._depth or self._quote or self._is_continued)

    def read(self, line: str) -> None:
        position, self._is_continued = 0, False
        while match := (_STRING_PART if self._quote else _TOKEN).search(line, position):
            token, position = match[0], match.end()
            if token[0] == "\\":
                self._is_continued = token[1] in "\r\n"
            elif self._quote:
                if token.startswith(self._quote):
                    position, self._quote = match.start() + len(self._quote), ""
            elif token[0] in "\"'":
                self._quote = token
            elif token[0] != "#":
                self._depth = max(self._depth + (1 if token in "([{" else -1), 0)
        if len(self._quote) == 1 and not self._is_continued:
            self._quote = ""
