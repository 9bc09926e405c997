"""Noting how a process died, so that the end of the run can say which of torchport's choices led there."""

from __future__ import annotations

import contextlib
import sys
from types import FrameType
from typing import Any, NoReturn

from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if not runtime.translates or runtime.written_for != "cuda":
        return
    # Python sets `last_value` before it calls `sys.excepthook`, which the program may have replaced.
    explained, exit_now = [getattr(sys, "last_value", None)], sys.exit
    hints: list[str] = []

    def explain(error: BaseException, frame: FrameType | None = None) -> None:
        with contextlib.suppress(Exception):  # the program's own error matters more than any of ours here
            from torchport.activation.hints import hints_for

            hints[:] = hints_for(runtime, error, frame)

    def read() -> list[str]:
        if (error := getattr(sys, "last_value", None)) is not explained[0] and error is not None:
            explained[0] = error
            explain(error)
        return hints

    def exit(status: Any = None, /) -> NoReturn:
        if status is not None and (not isinstance(status, int) or status):
            error = SystemExit(status)
            error.__context__ = sys.exc_info()[1]  # Hydra and click print an error themselves, and then exit
            explain(error, sys._getframe(1))
        exit_now(status)

    runtime.events.sections["hints"] = read
    runtime.ledger.set(sys, "exit", exit)
