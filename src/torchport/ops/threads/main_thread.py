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
from typing import ClassVar

import torch

from torchport.compat.private_names import DispatchKey, _current_graph_task_id, _dispatch_tls_local_exclude_set
from torchport.core.callers import package_of

# Native code cannot be asked what it is doing. A thread that has been in one call for this long is taken to be waiting.
PATIENCE = 5.0  # seconds
_SETTLING = 0.02  # and for this long, if it is in the standard library, enters a `with` block or calls one of these
_WAITS = frozenset(
    """acquire get wait waitpid waitKey sigwait join sleep pause system input stdin stdout stderr read readline
    readlines readinto recv recv_into recvfrom accept select poll control mainloop exec exec_ run_forever
    run_until_complete""".split()  # noqa: SIM905
)
_ENTERING = ("BEFORE_WITH", "SETUP_WITH", "LOAD_SPECIAL")
_CALLING = ("CALL", "PRECALL", "FOR_ITER")
_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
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
        _PAUSING.schedule()
        deadline = time.monotonic() + PATIENCE
        while not (pause.begun.wait(_SETTLING) or _main_thread_waits() or time.monotonic() > deadline):
            pass
        yield
    finally:
        _Pause.wanted = None
        pause.over.set()


class _Pausing:
    """Run as a test of its truth, because a callback of ctypes would lose a KeyboardInterrupt."""

    def schedule(self) -> None:
        _add_pending_call(ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p), self)

    def __bool__(self) -> bool:
        if (pause := _Pause.wanted) is None:
            return False
        if _is_inside_op(sys._getframe().f_back):
            self.schedule()
        else:
            pause.begun.set()
            pause.over.wait(PATIENCE)  # limited, in case this thread holds a lock that the other needs
        return False  # the interpreter's 0, for success


_PAUSING = _Pausing()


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
    if "run_backward" not in _names(_line_so_far(main)):
        return _waits(main)
    # Then it is autograd's thread that matters, whose hook may be waiting for this very thread.
    started = {each.ident for each in threading.enumerate() if type(each).__name__ != "_DummyThread"}
    return any(_waits(frames[ident]) for ident in frames.keys() - started)


def _waits(frame: FrameType) -> bool:
    if package_of(frame) in sys.stdlib_module_names:
        return True
    done = _line_so_far(frame)
    if any(each.opname in _ENTERING for each in done):
        return True
    names = _names(done)
    if not done or not done[-1].opname.startswith(_CALLING) or "torch" in names:  # `input @ x`, `torch.mm(input, x)`
        return False
    # The last name that says anything decides: `batches.get().cpu()` may be in an op.
    return next((name in _WAITS for name in reversed(names) if name in _WAITS or hasattr(torch.Tensor, name)), False)


def _names(instructions: list[dis.Instruction]) -> list[str]:
    return [each.argval for each in instructions if each.opcode in dis.hasname]


def _line_so_far(frame: FrameType) -> list[dis.Instruction]:
    line, last = frame.f_lineno, frame.f_lasti
    spans = [range(start, end) for start, end, number in frame.f_code.co_lines() if number == line]
    return [
        each
        for each in dis.get_instructions(frame.f_code)
        if each.offset <= last and any(each.offset in span for span in spans)
    ]
