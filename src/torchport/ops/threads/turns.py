"""One lock on every kernel of the device, for as long as a thread other than the main one may use it.

It is held for one kernel, never across a hook or a backward pass. The program's own code runs under it only as a signal
handler or a finalizer, and gives it up while it waits for a thread.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from typing import Any, NamedTuple

import torch

from torchport.compat import mps_bindings
from torchport.compat.forwarding import forwarding
from torchport.compat.kernel_order import beneath_foremost
from torchport.compat.lasting_kernels import LastingKernels
from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_names import _C, _current_graph_task_id, _dispatch_dump
from torchport.compat.schemas import find_op
from torchport.core.ledger import Ledger
from torchport.core.runtime import Runtime
from torchport.ops.threads.device_ops import working_kernels
from torchport.ops.threads.main_thread import main_thread_paused

# How many ops stay locked after the last other thread has ended. It grows each time that the lock has to be put back,
# until they cost about as much as that does.
_FIRST_STAY, _LONGEST_STAY = 100, 100_000


class _Ticket:
    """Held by one thread's local storage, and so freed when that thread ends."""


class _Locked(NamedTuple):
    kernels: LastingKernels
    handle: object  # keeps the dispatcher from freeing a kernel that is removed while it runs
    depth: int


class Turns:
    def __init__(self, runtime: Runtime) -> None:
        self._turn, self._switching, self._thread = threading.RLock(), threading.RLock(), threading.local()
        self._tickets: weakref.WeakSet[_Ticket] = weakref.WeakSet()
        self._locked: dict[tuple[str, str], _Locked] = {}
        self._removed: list[_Locked] = []
        self._while_on = Ledger()
        self._is_on, self._is_retired, self._ops_alone = False, False, 0
        self._stay = _FIRST_STAY
        self._row = runtime.events.substitution(
            "several threads on the device", "one op at a time, under a lock", "slower", "thread-lock"
        )
        runtime.ledger.defer(self._retire)

    def join(self) -> None:
        """Return once this thread may use the device."""
        if hasattr(self._thread, "ticket") or _is_main_thread():
            return
        with self._switching:
            self._tickets.add(ticket := _Ticket())
            if not (self._is_on or self._is_retired):
                with main_thread_paused():
                    self._start()
            self._thread.ticket = ticket
        self._row.hit()

    def start_for_good(self) -> None:
        """For a process with threads that cannot be watched."""
        with self._switching:
            self._lasting = _Ticket()
            self._tickets.add(self._lasting)
            self._start()
        self._row.hit()

    def cover_new_ops(self) -> None:
        with self._switching:
            if self._is_on:
                self._lock_kernels()

    def taking_a_turn(self, original: Function) -> Function:
        """A `make` for `wrap`, for a function that reaches the device without the dispatcher."""

        def in_turn(*args: Any, **kwargs: Any) -> Any:
            if _current_graph_task_id() == -1:  # autograd's thread works for another, which has joined if it must
                self.join()
            with self._turn:
                return original(*args, **kwargs)

        return in_turn

    def renew_locks(self) -> None:
        """For a forked child, which lacks the threads that held them."""
        self._turn, self._switching = threading.RLock(), threading.RLock()

    def _giving_way(self, wait: Function) -> Function:
        def wait_without_turn(*args: Any, **kwargs: Any) -> Any:
            turn, held = self._turn, 0
            try:
                with contextlib.suppress(RuntimeError):  # raised once this thread does not hold it
                    while True:
                        turn.release()
                        held += 1
                return wait(*args, **kwargs)
            finally:
                for _ in range(held):
                    turn.acquire()

        return wait_without_turn

    def _start(self) -> None:
        self._lock_kernels()
        if (shader := getattr(_C, mps_bindings.SHADER, None)) is not None:  # Inductor calls these directly
            wrap(self._while_on, shader, "__call__", self.taking_a_turn)
        wrap(self._while_on, threading.Thread, "join", self._giving_way)
        wrap(self._while_on, threading.Condition, "wait", self._giving_way)  # events, queues and futures too
        self._is_on = True

    def _lock_kernels(self) -> None:
        with beneath_foremost():
            for name, key in working_kernels() - self._locked.keys():
                kernels = LastingKernels()
                kernels.put_in_front(name, key, lambda present, name=name: self._locking(name, present))  # type: ignore[misc]
                self._locked[name, key] = _Locked(kernels, torch.library.get_kernel(name, key), _depth(name, key))

    def _locking(self, name: str, present: Function) -> Function:
        forward = None

        @never_compile
        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            nonlocal forward
            with self._turn:
                if forward is None:
                    forward = forwarding(find_op(name), present)
                result = forward(keys, args, kwargs)
                self._ops_alone = 0 if self._tickets else self._ops_alone + 1
            if self._ops_alone > self._stay:
                self._stop_if_alone()
            return result

        return kernel

    def _stop_if_alone(self) -> None:
        """Threads that only loaded a model must not slow the rest of the run."""
        if _current_graph_task_id() != -1:
            return
        self._ops_alone = 0
        if not _is_main_thread():  # a thread that native code started, and that has no tripwire
            self.join()
        elif self._switching.acquire(blocking=False):
            try:
                if self._is_on and not self._tickets:
                    self._stay = min(10 * self._stay, _LONGEST_STAY)
                    with beneath_foremost():
                        # A kernel that another has since been put in front of is still called by that one.
                        self._stop([each for each, locked in self._locked.items() if _depth(*each) <= locked.depth])
            finally:
                self._switching.release()

    def _stop(self, kernels: list[tuple[str, str]]) -> None:
        self._is_on = False
        self._while_on.undo()
        self._removed = [self._locked.pop(each) for each in kernels]
        for locked in self._removed:
            locked.kernels.close()

    def _retire(self) -> None:
        with self._switching, self._turn:
            self._is_retired = True
            self._stop(list(self._locked))


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _depth(name: str, key: str) -> int:
    """How many kernels an op has for one key, the replaced ones included."""
    return int(_dispatch_dump(name).count(f"\n{key}"))
