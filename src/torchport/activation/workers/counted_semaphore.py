"""A semaphore that can tell its value on macOS. It goes to spawned workers, so this module does not import torch."""

from __future__ import annotations

import ctypes
from typing import Any


class _Count(ctypes.c_long):
    """A type of our own, because multiprocessing then pickles every value of the type as shared memory."""


class CountedSemaphore:
    """A queue's semaphore of free places, with its value kept in shared memory."""

    def __init__(self, semaphore: Any, value: int, context: Any) -> None:
        self._semaphore, self._lock = semaphore, context.RLock()  # a signal's handler may put in the middle of a put
        self._value = context.RawValue(_Count, value)

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        if is_acquired := bool(self._semaphore.acquire(block, timeout)):
            with self._lock:
                self._value.value -= 1
        return is_acquired

    def release(self) -> None:
        with self._lock:  # first, so that the value is never negative
            self._value.value += 1
        self._semaphore.release()

    @property
    def _semlock(self) -> CountedSemaphore:
        """The queue asks this for the two answers below."""
        return self

    def _get_value(self) -> int:
        return int(self._value.value)

    def _is_zero(self) -> bool:
        return bool(self._semaphore._semlock._is_zero())
