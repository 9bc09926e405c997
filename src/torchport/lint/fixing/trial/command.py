"""Running the user's test on a copy of the project."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping
from typing import NamedTuple

from torchport.core.errors import UsageError
from torchport.core.messages import say
from torchport.lint.fixing.plan import NewContent
from torchport.lint.fixing.policy import Lines
from torchport.lint.fixing.trial import copy_on_write, watch
from torchport.lint.fixing.trial.project_copy import ProjectCopy
from torchport.lint.formats import printable
from torchport.lint.source import is_notebook

HOOKS = (watch.HOOK, copy_on_write.HOOK)
_TAIL_BYTES = 2**18
# Python's tracebacks, and pytest's.
_FRAME = re.compile(r'File "(.+?)", line (\d+)|^(\S.*?\.py):(\d+):(?: in \S+| \w*| ?)$', re.MULTILINE)
_ERROR = re.compile(r"^(?:E +|\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*|torch\.[\w.]+: .*)", re.MULTILINE)


class Result(NamedTuple):
    failure: str  # empty if the test passed
    seconds: float
    ran: dict[str, set[int]]  # the files that it loaded, by their real paths, and those of the watched lines that ran


class Command:
    def __init__(self, text: str, environment: Mapping[str, str], sources: list[str], scratch: str) -> None:
        """`environment` has the `HOOKS`, and any that simulate a Mac."""
        self.text, self._environment, self._scratch = text, environment, scratch
        self._copy = ProjectCopy(sources, scratch)
        self._shown = {os.path.realpath(path): path for path in sources}
        self._originals = {self._copy.path(path): path for path in self._shown}

    def has_run(self, result: Result, lines: Lines) -> bool:
        if is_notebook(lines.path):  # its cells run under other names
            return bool(re.search(rf"(?<![\w.-]){re.escape(os.path.basename(lines.path))}", self.text))
        seen = result.ran.get(os.path.realpath(lines.path))
        return seen is not None and (not lines.numbers or not seen.isdisjoint(lines.numbers))

    def run(self, changes: list[NewContent], watched: list[Lines], limit: float | None) -> Result:
        origins = {os.path.realpath(change.path): change.origins for change in changes}
        request, output = (os.path.join(self._scratch, name) for name in ("watched.json", "output"))
        try:
            self._copy.make(changes)
            self._write_request(request, watched, origins)
        except OSError as error:
            raise UsageError(f"cannot copy the project to {self._scratch} for --test: {error}. Set TMPDIR.") from None
        environment = {**self._environment, watch.VARIABLE: request, "PWD": (here := self._copy.path(os.getcwd()))}
        environment[copy_on_write.VARIABLE] = self._copy.folder
        environment["PYTHONPATH"] = self._copy.python_path(environment.get("PYTHONPATH", ""))
        started = time.monotonic()
        status = _run(self._copy.in_command(self.text), here, environment, output, limit)
        for path in self._copy.overwritten():
            say(printable(f"the test has changed your {path}, which was too large to copy."))
        failure = "" if status == 0 else self._describe(status, _tail(output), here, origins)
        return Result(failure, time.monotonic() - started, self._read_record(request + watch.RECORD, origins))

    def _write_request(self, request: str, watched: list[Lines], origins: dict[str, list[int]]) -> None:
        wanted: dict[str, list[int]] = {
            path: [] for path in (*self._originals, *origins, *map(self._copy.path, origins))
        }
        for lines in watched:
            own = origins.get(os.path.realpath(lines.path))
            numbers = [new for new, old in enumerate(own, 1) if old in lines.numbers] if own else lines.numbers
            wanted[self._copy.path(lines.path)] += [*numbers, watch.ON_MPS]
        with open(request, "w", encoding="utf-8") as file, open(request + watch.RECORD, "w"):
            json.dump(wanted, file)

    def _read_record(self, record: str, origins: dict[str, list[int]]) -> dict[str, set[int]]:
        ran: dict[str, set[int]] = {}
        with open(record, encoding="utf-8") as file:
            for path, line in (json.loads(entry) for entry in file if entry.endswith("\n")):
                if path in origins:
                    raise UsageError(
                        f"the test runs {path} itself, and not the fixed copy in which it is started. Start `fix` in "
                        "the project's folder, and have the test find the code by relative paths."
                    )
                original = self._originals.get(path, path)
                ran.setdefault(original, set()).add(_origin(origins.get(original), line))
        return ran

    def _describe(self, status: int | None, output: str, here: str, origins: dict[str, list[int]]) -> str:
        if status is None:
            return "it does not finish"
        place = ""
        for match in _FRAME.finditer(output):
            path, line = (match[1], match[2]) if match[1] else (match[3], match[4])
            if original := self._originals.get(os.path.realpath(os.path.join(here, path))):
                place = f"{self._shown[original]}:{_origin(origins.get(original), int(line))}"
        if errors := _ERROR.findall(output):
            return f"{place or 'it'} raises {errors[-1].strip()[:200]}".rstrip(".")
        ending = f"is ended by signal {-status}" if status < 0 else f"exits with status {status}"
        last = output.strip().rpartition("\n")[2][:200].rstrip(".")
        return f"it {ending}" + f" at {place}" * bool(place) + f" ({last})" * bool(last)


def _origin(origins: list[int] | None, line: int) -> int:
    return origins[line - 1] if origins and 0 < line <= len(origins) else line


def _run(command: str, folder: str, environment: dict[str, str], output: str, limit: float | None) -> int | None:
    """The exit status, or None after `limit` seconds. Nothing that the command started outlives it."""
    with open(output, "wb") as file:
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        return process.wait(limit)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _tail(path: str) -> str:
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - _TAIL_BYTES))
        return re.sub(r"\x1b\[[\d;]*m", "", file.read().decode(errors="replace"))
