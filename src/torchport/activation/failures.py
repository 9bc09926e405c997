"""Noting how a process died, so that the end of the run can say which of torchport's choices led there."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import linecache
import opcode
import sys
import traceback
from types import FrameType
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if not runtime.translates or runtime.written_for != "cuda":
        return
    # Python sets `last_value` before it calls `sys.excepthook`, which the program may have replaced.
    explained = [getattr(sys, "last_value", None)]
    hints: list[str] = []
    # Python keeps no trace of `raise SystemExit`, but the script's frame still knows where it stopped.
    script = [frame for frame in [_outermost_main()] if frame is not None]

    def explain(error: BaseException, frame: FrameType | None = None) -> None:
        with contextlib.suppress(Exception):  # the program's own error matters more than any of ours here
            from torchport.activation.hints import hints_for

            hints[:] = hints_for(runtime, error, frame)

    def read() -> list[str]:
        if (error := getattr(sys, "last_value", None)) is not explained[0] and error is not None:
            explained[0] = error
            explain(error)
        elif error is None and script and (statement := _last_raise(script[0])):
            explain(SystemExit(statement), script.pop())
        return hints

    def release() -> None:
        """The frame would keep the script's variables, such as open files, from being finalized."""
        read()
        script.clear()

    def explaining(original: Function) -> Function:
        def leave(*args: Any, **kwargs: Any) -> Any:
            if args and args[0] is not None and (not isinstance(args[0], int) or args[0]):
                error = SystemExit(args[0])
                error.__context__ = sys.exc_info()[1]  # Hydra and torch's `spawn` report an error, and then exit
                explain(error, sys._getframe(1))
            return original(*args, **kwargs)

        return leave

    runtime.events.sections["hints"] = read
    atexit.register(release)
    runtime.ledger.defer(lambda: atexit.unregister(release))
    runtime.ledger.defer(script.clear)
    for owner in (sys, builtins):
        if hasattr(owner, "exit"):  # `python -S` has no builtin
            wrap(runtime.ledger, owner, "exit", explaining)


def _outermost_main() -> FrameType | None:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return ([None, *(frame for frame in frames if frame.f_globals.get("__name__") == "__main__")])[-1]


def _last_raise(frame: FrameType) -> str:
    """The text of the `raise` statement at which the frame has stopped, if it has."""
    if frame.f_code.co_code[frame.f_lasti] != opcode.opmap["RAISE_VARARGS"]:
        return ""
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
