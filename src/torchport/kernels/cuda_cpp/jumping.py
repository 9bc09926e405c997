"""Moving a running frame from one statement to another of the same `if`, as a debugger's `jump` does."""

from __future__ import annotations

import ast
import dis
import sys
import warnings
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any


def divert(
    frame: FrameType, away_from: ast.stmt, to: ast.stmt, is_wanted: Callable[[], bool], error: Exception
) -> bool:
    """If `frame` comes to `away_from` next, it goes on at `to` instead. False if that cannot be done exactly.

    Each statement must have its lines to itself, so that no expression is half evaluated at either end. If Python
    refuses the jump, the frame gets `error`.
    """
    start = _start_of(frame, to)
    if start is None or sys.gettrace() is not None:  # a debugger or coverage has the thread
        return False

    def watch(frame: FrameType, event: str, argument: object) -> Any:
        arrives = event == "line" and holds([away_from], frame.f_lineno)
        if event == "line" and not arrives and not holds([to], frame.f_lineno):
            return watch  # a further line of the condition
        try:
            if arrives and is_wanted() and not _jump(frame, *start):
                raise error
        finally:
            sys.settrace(None)
            frame.f_trace = None
        return None

    frame.f_trace = watch
    sys.settrace(lambda *_: None)  # frames are traced only while the thread has a trace function
    return True


def holds(code: Sequence[ast.AST], line: int) -> bool:
    nodes: list[Any] = list(code)
    return bool(nodes) and nodes[0].lineno <= line <= nodes[-1].end_lineno


def _start_of(frame: FrameType, statement: ast.stmt) -> tuple[int, int] | None:
    """The offset and the line of its first instruction. For `return (` that is on a later line."""
    starts = dis.findlinestarts(frame.f_code)
    return next(((offset, line) for offset, line in starts if line and holds([statement], line)), None)


def _jump(frame: FrameType, offset: int, line: int) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python 3.12 says that it sets unbound variables to None
            frame.f_lineno = line  # type: ignore[misc]
    except ValueError:
        return False
    return frame.f_lasti == offset  # Python chooses among the instructions of that line
