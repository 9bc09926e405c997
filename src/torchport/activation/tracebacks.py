"""Leaving torchport's wrappers out of the tracebacks and warnings that Python prints."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from types import FrameType, TracebackType
from typing import Any

from torchport.core.callers import PACKAGE_FOLDER, package_of
from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if os.environ.get("TORCHPORT_TRACEBACK") == "full":
        return
    print_error, print_thread_error = sys.excepthook, threading.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        print_error(kind, error, _tidy(error, set()))

    def thread_excepthook(args: Any) -> None:
        traceback = _tidy(args.exc_value, set())
        print_thread_error(threading.ExceptHookArgs((args.exc_type, args.exc_value, traceback, args.thread)))

    def show_warning(warning: warnings.WarningMessage) -> None:
        frame: FrameType | None = sys._getframe(1)
        # torch's C++ warns at the innermost frame, which is a wrapper's.
        if warning.filename.startswith(PACKAGE_FOLDER):
            while frame is not None and package_of(frame) in ("torchport", "warnings"):
                frame = frame.f_back
            if frame is not None:
                warning.filename, warning.lineno = frame.f_code.co_filename, frame.f_lineno
        show(warning)

    show: Any = getattr(warnings, "_showwarnmsg", None)
    if show is not None:
        runtime.ledger.set(warnings, "_showwarnmsg", show_warning)
    runtime.ledger.set(sys, "excepthook", excepthook)
    runtime.ledger.set(threading, "excepthook", thread_excepthook)


def _tidy(error: BaseException | None, seen: set[int]) -> TracebackType | None:
    """Drop our frames from `error` and from the errors chained to it."""
    if error is None or id(error) in seen:
        return None
    seen.add(id(error))
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    tidied = None
    for kept in reversed(entries):
        if package_of(kept.tb_frame) != "torchport":
            tidied = TracebackType(tidied, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    error.__traceback__ = tidied
    _tidy(error.__cause__, seen)
    _tidy(error.__context__, seen)
    return tidied
