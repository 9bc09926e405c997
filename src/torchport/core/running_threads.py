"""Running a function inside threads that have started already."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from torchport.core.ledger import Ledger

_FREE_TOOLS = (3, 4)  # the ids of sys.monitoring that Python has not given a purpose
_callbacks: list[object] = []  # a thread may sleep for ever with a pointer to one


def call_in_other_threads(ledger: Ledger, action: Callable[[], None]) -> bool:
    """Have each other thread call `action` once, as soon as it next runs Python code. False if that cannot be done.

    `action` may still be called after the ledger is undone. Until it is called, no other thread is slower for it.
    """
    if len(sys._current_frames()) == 1:
        return True
    if sys.version_info >= (3, 12):
        return _by_monitoring(ledger, action)
    _by_profiling(action)
    return True


def _by_monitoring(ledger: Ledger, action: Callable[[], None]) -> bool:
    """Only the code on those threads' stacks is watched. A profile function would instrument every thread's."""
    monitoring: Any = vars(sys)["monitoring"]
    if (tool := next((each for each in _FREE_TOOLS if monitoring.get_tool(each) is None), None)) is None:
        return False
    stacks = {
        ident: {each.f_code for each, _ in traceback.walk_stack(frame)}
        for ident, frame in sys._current_frames().items()
        if ident != threading.get_ident()
    }

    def release(ident: int) -> None:
        for code in stacks.pop(ident, set()).difference(*list(stacks.values())):
            monitoring.set_local_events(tool, code, 0)

    def on_instruction(*_: Any) -> None:
        if threading.get_ident() in stacks:
            release(threading.get_ident())
            action()

    def finish() -> None:
        for ident in list(stacks):
            release(ident)
        monitoring.register_callback(tool, monitoring.events.INSTRUCTION, None)
        monitoring.free_tool_id(tool)

    monitoring.use_tool_id(tool, "torchport")
    ledger.defer(finish)
    monitoring.register_callback(tool, monitoring.events.INSTRUCTION, on_instruction)
    for code in set().union(*stacks.values()):
        monitoring.set_local_events(tool, code, monitoring.events.INSTRUCTION)
    return True


def _by_profiling(action: Callable[[], None]) -> None:
    """Python 3.10 and 3.11 can give another thread a profile function only through their C interface."""
    pointer = ctypes.c_void_p

    def api(name: str, result: Any, *arguments: Any) -> Any:
        return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))

    def on_event(*_: Any) -> int:
        sys.setprofile(None)
        with contextlib.suppress(Exception):  # ctypes would print it, and return garbage to the interpreter
            action()
        return 0

    callback = ctypes.PYFUNCTYPE(ctypes.c_int, pointer, pointer, ctypes.c_int, pointer)(on_event)
    _callbacks.append(callback)
    own, interpreter = api("PyThreadState_Get", pointer)(), api("PyInterpreterState_Get", pointer)()
    first, following = (
        api("PyInterpreterState_ThreadHead", pointer, pointer),
        api("PyThreadState_Next", pointer, pointer, pointer),
    )
    set_profile = api("_PyEval_SetProfile", ctypes.c_int, pointer, pointer, pointer)
    # Iterators that run no bytecode, so that no thread can end, and free its state, during the walk.
    states = itertools.accumulate(itertools.chain(map(first, [interpreter]), itertools.repeat(None)), following)
    others = filter(own.__ne__, itertools.takewhile(bool, states))
    list(map(set_profile, others, itertools.repeat(callback), itertools.repeat(None)))
