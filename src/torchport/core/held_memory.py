"""Counting the host memory that stands for device memory, which the device's own allocator never sees."""

from __future__ import annotations

import threading
import weakref
from typing import Any


class HeldMemory:
    def __init__(self) -> None:
        self.now = self.peak = 0
        self._sizes: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._lock = threading.RLock()  # a storage may be collected while it is held

    def add(self, storage: Any) -> None:
        """Count it until it is freed. Adding it again notes its new size."""
        key, nbytes = id(storage), storage.nbytes()
        with self._lock:
            watch, before = self._sizes.get(key) or (weakref.ref(storage, lambda _: self._remove(key)), 0)
            self._sizes[key] = watch, nbytes
            self.now += nbytes - before
            self.peak = max(self.peak, self.now)

    def _remove(self, key: int) -> None:
        with self._lock:
            self.now -= self._sizes.pop(key)[1]
