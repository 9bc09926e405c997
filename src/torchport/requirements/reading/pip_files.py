"""pip's requirements files: https://pip.pypa.io/en/stable/reference/requirements-file-format/."""

import argparse
import dataclasses
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from torchport.core.errors import UsageError
from torchport.requirements.decisions import Action, Decision, redact
from torchport.requirements.reading.lines import parse_requirement
from torchport.requirements.reading.text import read_text
from torchport.requirements.wanted import Request

_WITH_VALUE = (
    ("--index-url", "-i"),
    ("--extra-index-url",),
    ("--find-links", "-f"),
    ("--trusted-host",),
    ("--no-binary",),
    ("--only-binary",),
)
_SWITCHES = ("--no-index", "--pre", "--prefer-binary")


class _Options(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False)
        for flags in (*_WITH_VALUE, ("--requirement", "-r"), ("--constraint", "-c"), ("--editable", "-e"), ("--hash",)):
            self.add_argument(*flags, dest=flags[0], action="append", default=[])
        for flag in _SWITCHES:
            self.add_argument(flag, dest=flag, action="store_true")
        # Hashes are checked wherever they are given, and how to build a project is decided from its setup.py.
        for flag in ("--require-hashes", "--no-build-isolation", "--no-cache-dir"):
            self.add_argument(flag, action="store_true")
        self.add_argument("--upgrade", "-U", action="store_true")
        self.add_argument(
            "--use-feature", "--global-option", "--install-option", "--config-settings", "-C", dest="for_pip"
        )

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


_OPTIONS = _Options()


def read_pip_file(
    request: Request, path: Path, origin: str, as_constraints: bool = False, including: tuple[Path, ...] = ()
) -> None:
    if path.resolve() in including:
        raise UsageError(f"{origin}: {path} includes itself. Remove that line.")
    lines = ((f"{path}:{number}", line) for number, line in _logical_lines(read_text(path, origin)))
    read_pip_lines(request, lines, (Path.cwd(), path.parent), as_constraints, (*including, path.resolve()))


def read_pip_lines(
    request: Request,
    lines: Iterable[tuple[str, str]],
    bases: tuple[Path, ...],
    as_constraints: bool = False,
    including: tuple[Path, ...] = (),
) -> None:
    """Add each (origin, line). The last of `bases` is the folder of the file that holds them."""
    for origin, written in lines:
        line = _expand(request, written, origin)
        text, *flags = re.split(r"(?:^|\s)(?=--?[a-zA-Z])", line, maxsplit=1)
        if editable := re.match(r"(?:-e|--editable)[\s=]*(.+)", line):
            text, *flags = re.split(r"\s(?=--[a-z])", editable[1], maxsplit=1)
            text = re.sub(r"""^(["'])(.*)\1""", r"\2", text.strip())
        try:
            options = vars(_OPTIONS.parse_args(shlex.split("".join(flags).replace("\\", "/"))))
        except ValueError as error:
            raise UsageError(redact(f"{origin}: could not read {written!r} ({error}). Correct it.")) from None

        if text.strip():
            wanted = parse_requirement(text, origin, bases, editable is not None)
            is_project = wanted.is_local and any(wanted.location == os.path.abspath(base) for base in bases)
            wanted = dataclasses.replace(wanted, is_constraint=as_constraints, is_project=is_project)
            request.wanted.append(dataclasses.replace(wanted, hashes=tuple(options["--hash"])))
        for flag, is_constraint in (("--requirement", False), ("--constraint", True)):
            for name in options[flag]:
                if "://" in name:
                    raise UsageError(redact(f"{origin}: {name} is a URL. Download the file, and include the copy."))
                included = bases[-1] / name.removeprefix("file:")
                read_pip_file(request, included, origin, is_constraint or as_constraints, including)
        for flag, *_ in _WITH_VALUE:
            for value in options[flag]:
                if flag == "--find-links" and "://" not in value:
                    value = os.path.abspath(bases[-1] / value if (bases[-1] / value).exists() else value)
                request.options.append(((flag, value), origin))
        request.options += [((flag, ""), origin) for flag in _SWITCHES if options[flag]]
        if options["for_pip"]:
            reason = "options for building one package are not passed on."
            request.decisions.append(Decision(Action.LEFT_OUT, flags[0].strip(), origin, reason))


def without_comment(line: str) -> str:
    return re.sub(r"(^|\s)#.*", "", line).rstrip()


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line without its comment, joined with its continuations, and the number at which it starts."""
    start, joined = 0, ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        start, line = start or number, without_comment(line)
        joined += line.removesuffix("\\")
        if not line.endswith("\\"):
            if joined.strip():
                yield start, joined.strip()
            start, joined = 0, ""


def _expand(request: Request, line: str, origin: str) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UsageError(f"{origin}: the variable {match[1]} is not set. Set it, and repeat the command.")
        return request.variables.setdefault(match[1], os.environ[match[1]])

    return re.sub(r"\$\{([A-Z0-9_]+)\}", value, line)
