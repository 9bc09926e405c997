"""Taking the mode off the main thread once nothing is new, and putting it back for short windows.

A mode can only be moved by its own thread, and only between ops. So a timer raises a signal that nothing else uses
(simulated: no system call is interrupted), and a profile function then waits for the program's next own line.
"""

from __future__ import annotations

import _thread
import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from torchport.compat.patching import wrap
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_modules import MODE_KEEPERS
from torchport.compat.private_names import _current_graph_task_id
from torchport.core.callers import package_of
from torchport.core.ledger import Ledger
from torchport.verification.watching.budget import Budget
from torchport.verification.watching.mode import Mode

QUIET_CALLS = 3000  # without a new signature, before a window closes
QUIET_SECONDS = 0.5  # likewise; not for a window in which nothing was new
LEAST_CALLS = 20  # in a later window, which otherwise lasts for one step of the program
RETRY_SECONDS = 0.05
MAX_EVENTS = 500  # that the profile function looks at before it gives up for now
MAX_EVENTS_IF_WANTED = 100_000  # `eval()` first goes through every module of a large model
_BUSY = (*MODE_KEEPERS, "torchport.verification", "torchport.ops")


class Windows:
    def __init__(
        self, mode: Mode, budget: Budget, step_calls: Callable[[], int], before_closing: Callable[[], None]
    ) -> None:
        self._mode, self._budget, self._step_calls, self._before_closing = mode, budget, step_calls, before_closing
        self._signal = getattr(signal, "SIGURG", None)
        self._phases: set[tuple[type, bool]] = set()
        self.is_open, self._was_open, self._is_stopped = True, True, False
        self._is_wanted = False  # a window has been asked for, and has not opened yet
        self.start_afresh()

    def start_afresh(self) -> None:
        self._thread = threading.get_ident()
        self._alarm = _thread.allocate_lock()
        self._events = self._quiet_calls = 0
        self._quiet_since = self._closed_at = time.monotonic()
        self._quiet_seconds, self._unwatched_seconds = QUIET_SECONDS, 0.0
        self._least_calls = QUIET_CALLS
        self.count = 1
        if not self.is_open:
            self._open()

    def install(self, ledger: Ledger) -> None:
        def noticing(train: Callable[..., Any]) -> Callable[..., Any]:
            def train_and_notice(module: Any, mode: bool = True) -> Any:
                if not torch.compiler.is_compiling():
                    self._notice_phase(type(module), bool(mode))
                return train(module, mode)

            return train_and_notice

        wrap(ledger, torch.nn.Module, "train", noticing)
        ledger.defer(self._stop)

    @never_compile
    def _notice_phase(self, kind: type, is_training: bool) -> None:
        """The first evaluation after long training brings new signatures, and may be over before the next window."""
        if (kind, is_training) not in self._phases and len(self._phases) < 10_000:
            self._phases.add((kind, is_training))
            self.saw_something_new()
            self.open_soon()

    def open_soon(self) -> None:
        if not self.is_open and threading.get_ident() == self._thread:
            self._is_wanted = True
            self._move_when_safe()

    @property
    def unwatched_seconds(self) -> float:
        return self._unwatched_seconds + (0.0 if self.is_open else time.monotonic() - self._closed_at)

    def saw_something_new(self) -> None:
        self._quiet_calls, self._quiet_since, self._quiet_seconds = 0, time.monotonic(), QUIET_SECONDS
        self._least_calls = QUIET_CALLS
        self._budget.watching.forgive()

    def expect_nothing_new(self) -> None:
        self._quiet_seconds = 0.0

    def saw_call(self) -> None:
        self._quiet_calls += 1
        if self._quiet_calls < self._least_calls or not self.is_open or threading.get_ident() != self._thread:
            return
        is_due = time.monotonic() >= self._quiet_since + self._quiet_seconds and self._budget.is_spent
        if is_due and _current_graph_task_id() == -1 and self._owns_signal():
            self._move_when_safe()

    def _owns_signal(self) -> bool:
        """Without it no window could be opened again, so the mode stays on."""
        if self._signal is None or threading.current_thread() is not threading.main_thread():
            return False
        if signal.getsignal(self._signal) == signal.SIG_DFL:
            signal.signal(self._signal, self._on_signal)
        return signal.getsignal(self._signal) == self._on_signal

    def _move_when_safe(self) -> None:
        if sys.getprofile() is None:
            self._events, self._was_open = 0, self.is_open
            sys.setprofile(self._on_event)

    @never_compile
    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        self._events += 1
        is_safe = _is_between_ops(frame)
        if is_safe or self._events > (MAX_EVENTS_IF_WANTED if self._is_wanted else MAX_EVENTS) or self._is_stopped:
            sys.setprofile(None)
        if is_safe and not self._is_stopped and self.is_open == self._was_open:  # the timer may have been first
            self._close() if self.is_open else self._open()

    @never_compile
    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.is_open or self._is_stopped:
            return
        if frame is not None and _is_between_ops(frame):
            self._open()
        else:
            self._move_when_safe()

    def _close(self) -> None:
        self._before_closing()
        if not self._mode.take_off():
            return
        self.is_open, self._closed_at = False, time.monotonic()
        self._alarm = _thread.allocate_lock()
        self._alarm.acquire()
        _thread.start_new_thread(self._ring, (self._alarm, self._budget.close_window()))

    def _ring(self, alarm: Any, pause: float) -> None:
        while not alarm.acquire(timeout=pause):
            if signal.getsignal(signal.SIGURG) == self._on_signal:
                _thread.interrupt_main(signal.SIGURG)
            pause = RETRY_SECONDS

    def _open(self) -> None:
        self._mode.put_on()
        self._budget.open_window()
        now = time.monotonic()
        self._unwatched_seconds += now - self._closed_at
        self.is_open, self._is_wanted, self.count = True, False, self.count + 1
        self._quiet_calls, self._quiet_since, self._quiet_seconds = 0, now, 0.0
        self._least_calls = min(max(self._step_calls(), LEAST_CALLS), QUIET_CALLS)
        self._silence()

    def _silence(self) -> None:
        if self._alarm.locked():
            self._alarm.release()

    def _stop(self) -> None:
        self._is_stopped = True
        self._unwatched_seconds, self.is_open = self.unwatched_seconds, True
        self._silence()
        if self._signal is not None and signal.getsignal(self._signal) == self._on_signal:
            with contextlib.suppress(ValueError):  # only the main thread may; ours then stays, and does nothing
                signal.signal(self._signal, signal.SIG_DFL)


def _is_between_ops(top: FrameType) -> bool:
    if package_of(top) in ("torch", "torchport") or _current_graph_task_id() != -1:
        return False
    frame: FrameType | None = top
    while frame is not None:
        if frame.f_code.co_name == "__torch_dispatch__" or str(frame.f_globals.get("__name__")).startswith(_BUSY):
            return False
        frame = frame.f_back
    return True
