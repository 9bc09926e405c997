"""Runs in each of the test's processes, and records which of the project's files and lines it runs."""

from __future__ import annotations

import json
import os
import sys
import threading
from types import FrameType
from typing import Any

HOOK = "torchport.lint.fixing.trial.watch:start"
VARIABLE = "_TORCHPORT_FIX_WATCH"  # names a JSON file: {path: [lines]}. The record is that file's name plus RECORD.
RECORD = ".seen"


def start() -> None:
    with open(request := os.environ[VARIABLE], encoding="utf-8") as file:
        _Watcher({path: set(lines) for path, lines in json.load(file).items()}, request + RECORD).start()


class _Watcher:
    def __init__(self, wanted: dict[str, set[int]], record: str) -> None:
        self._wanted, self._record = wanted, record
        self._files: dict[str, tuple[str, set[int]]] = {}  # by the name that the code has

    def start(self) -> None:
        for module in list(sys.modules.values()):
            self._file(str(getattr(module, "__dict__", {}).get("__file__")))
        sys.addaudithook(self._on_audit)
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if self._file(frame.f_code.co_filename)[1]:
                frame.f_trace = self._on_line
            frame = frame.f_back
        if any(self._wanted.values()):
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
        return self._on_line if known and known[1] else None

    def _on_line(self, frame: FrameType, event: str, _argument: object) -> Any:
        path, lines = self._files[frame.f_code.co_filename]
        if event == "line" and frame.f_lineno in lines:
            lines.discard(frame.f_lineno)
            self._write(path, frame.f_lineno)
        return self._on_line if lines else None
