"""Holding the main thread between two ops, so that the kernels can be changed while it is in none."""

from __future__ import annotations

import contextlib
import ctypes
import dis
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, ClassVar

from torchport.compat.private_names import DispatchKey, _current_graph_task_id, _dispatch_tls_local_exclude_set
from torchport.core.callers import package_of

# Native code cannot be asked what it is doing. A thread that has been in one call for this long is taken to be waiting.
PATIENCE = 5.0  # seconds
_SETTLING = 0.02  # and for this long, if the line has one of these names or starts a `with` block
_WAITS = frozenset(
    """acquire wait waitpid join sleep pause input read readline readinto recv recv_into accept _accept select poll
    control mainloop exec exec_ run_forever run_until_complete BEFORE_WITH SETUP_WITH LOAD_SPECIAL""".split()  # noqa: SIM905
)
_Callback = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
_call_in_main_thread = ctypes.PYFUNCTYPE(ctypes.c_int, _Callback, ctypes.c_void_p)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)


class _Pause:
    wanted: ClassVar[_Pause | None] = None

    def __init__(self) -> None:
        self.begun, self.over = threading.Event(), threading.Event()


@contextlib.contextmanager
def main_thread_paused() -> Iterator[None]:
    """For one thread at a time. A main thread that is waiting is paused only if it wakes during the block."""
    pause = _Pause.wanted = _Pause()
    try:
        _call_in_main_thread(_pause_between_ops, None)
        deadline = time.monotonic() + PATIENCE
        while not (pause.begun.wait(_SETTLING) or _main_thread_waits() or time.monotonic() > deadline):
            pass
        yield
    finally:
        _Pause.wanted = None
        pause.over.set()


@_Callback
def _pause_between_ops(_: Any) -> int:
    if (pause := _Pause.wanted) is None:
        return 0
    if _is_inside_op(sys._getframe().f_back):
        _call_in_main_thread(_pause_between_ops, None)
    else:
        pause.begun.set()
        pause.over.wait(PATIENCE)  # limited, in case this thread holds a lock that the other needs
    return 0


def _is_inside_op(frame: FrameType | None) -> bool:
    """Python code runs inside a kernel only if it is torchport's, and autograd is off there."""
    if _current_graph_task_id() != -1:
        return True
    if frame is None or not _dispatch_tls_local_exclude_set().has(DispatchKey.AutogradFunctionality):
        return False
    return any(package_of(each) == "torchport" for each, _ in traceback.walk_stack(frame))


def _main_thread_waits() -> bool:
    frames = sys._current_frames()
    if (main := frames.get(threading.main_thread().ident or 0)) is None:
        return True
    if "run_backward" not in (words := _words_of_line(main)):
        return not _WAITS.isdisjoint(words)
    # Then it is autograd's thread that matters, whose hook may be waiting for this very thread.
    started = {each.ident for each in threading.enumerate() if type(each).__name__ != "_DummyThread"}
    return any(not _WAITS.isdisjoint(_words_of_line(frames[ident])) for ident in frames.keys() - started)


def _words_of_line(frame: FrameType) -> set[str]:
    """The names and instructions of the current line, up to the current instruction."""
    line, last = frame.f_lineno, frame.f_lasti
    spans = [range(start, end) for start, end, number in frame.f_code.co_lines() if number == line]
    done = [
        each
        for each in dis.get_instructions(frame.f_code)
        if each.offset <= last and any(each.offset in span for span in spans)
    ]
    return {each.opname for each in done} | {each.argval for each in done if each.opcode in dis.hasname}
