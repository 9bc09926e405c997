"""Runs in each of the test's processes, and records which of the project's files and lines it runs."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Iterator
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import Any

HOOK = "torchport.lint.fixing.trial.watch:start"
VARIABLE = "_TORCHPORT_FIX_WATCH"  # names a JSON file: {path: [lines]}. The record is that file's name plus RECORD.
RECORD = ".seen"
ON_MPS, NAMES_MPS, NAMES_CPU = -1, -2, -3  # in place of a line: the file's code held a tensor on mps, or a device
_NAMES = {"mps": NAMES_MPS, "mps:0": NAMES_MPS, "cpu": NAMES_CPU}
_MAX_ITEMS = 200  # of one object, that are looked at


def start() -> None:
    with open(request := os.environ[VARIABLE], encoding="utf-8") as file:
        _Watcher({path: set(lines) for path, lines in json.load(file).items()}, request + RECORD).start()


class _Watcher:
    def __init__(self, wanted: dict[str, set[int]], record: str) -> None:
        self._wanted, self._record = wanted, record
        self._seeks_mps = any(ON_MPS in lines for lines in wanted.values())
        self._signs: set[int] = set()
        for lines in wanted.values():
            lines.discard(ON_MPS)
        self._files: dict[str, tuple[str, set[int]]] = {}  # by the name that the code has

    def start(self) -> None:
        for module in list(sys.modules.values()):
            self._file(str(getattr(module, "__dict__", {}).get("__file__")))
        sys.addaudithook(self._on_audit)
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if self._file(frame.f_code.co_filename)[0] in self._wanted:
                frame.f_trace = self._on_line
            frame = frame.f_back
        if self._seeks_mps:
            threading.settrace(self._on_call)
            sys.settrace(self._on_call)

    def _file(self, name: str) -> tuple[str, set[int]]:
        if name not in self._files:
            path = os.path.realpath(name) if name.endswith((".py", ".pyw")) else ""
            self._files[name] = path, self._wanted.get(path, set())
            if path in self._wanted:
                self._write(path, 0)
        return self._files[name]

    def _write(self, path: str, line: int) -> None:
        with open(self._record, "a", encoding="utf-8") as file:
            file.write(json.dumps([path, line]) + "\n")

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            self._file(getattr(arguments[0], "co_filename", ""))

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        known = self._files.get(frame.f_code.co_filename)
        return self._on_line if known and (known[1] or (self._seeks_mps and known[0] in self._wanted)) else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        path, lines = self._files[frame.f_code.co_filename]
        if event == "line" and frame.f_lineno in lines:
            lines.discard(frame.f_lineno)
            self._write(path, frame.f_lineno)
        elif event == "return" and self._seeks_mps:
            for sign in {sign for held in (argument, *frame.f_locals.values()) for sign in _signs(held)} - self._signs:
                self._signs.add(sign)
                self._write(path, sign)
            self._seeks_mps = ON_MPS not in self._signs
        frame.f_trace_lines = bool(lines)
        return self._on_line


def shows_mps(seen: set[int]) -> bool:
    """A name alone counts only if it has no rival: mps may be a default that the test overrides."""
    return ON_MPS in seen or (NAMES_MPS in seen and NAMES_CPU not in seen)


def _signs(value: Any, depth: int = 2) -> Iterator[int]:
    """Calls none of the program's own code."""
    kind, torch = type(value), sys.modules["torch"]
    if kind is str or kind is torch.device:
        if sign := _NAMES.get(str(value)):
            yield sign
    elif issubclass(kind, torch.Tensor):
        if kind.__module__.startswith("torch") and value.is_mps:
            yield ON_MPS
    elif depth and not issubclass(kind, type | ModuleType | FunctionType):
        for member in _members(value):
            yield from _signs(member, depth - 1)


def _members(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return list(value[:_MAX_ITEMS])
    try:
        members = value if type(value) is dict else object.__getattribute__(value, "__dict__")
    except AttributeError:
        return []
    return list(islice(members.values(), _MAX_ITEMS))
