"""Keeping one process's events where the launcher finds them, however the process ends."""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from torchport.compat.patching import wrap
from torchport.core.runtime import Runtime
from torchport.launch.launcher import FOUND_WRONG
from torchport.launch.spool import Spool
from torchport.report.closing import close_run

JOURNAL_SECONDS = 10.0  # between a process's routine records, once its own file cannot be written


class Recorder:
    def __init__(self, runtime: Runtime, spool: Spool | None) -> None:
        self.runtime, self._spool = runtime, spool
        self._begin()
        runtime.events.changed = self.flush
        atexit.register(self._at_exit)
        runtime.ledger.defer(self.stop)
        wrap(runtime.ledger, os, "_exit", self._flushing_first)  # forked children skip atexit
        if hasattr(os, "register_at_fork"):
            alive = weakref.ref(self)  # a fork handler cannot be removed
            os.register_at_fork(after_in_child=lambda: recorder._after_fork() if (recorder := alive()) else None)

    def _begin(self) -> None:
        self._name = f"{time.time_ns():020}-{os.getpid()}"
        self._lock = threading.RLock()
        self._serial = 0
        self._journaled: tuple[list[int], float] = [], -math.inf  # which findings, and when

    def _after_fork(self) -> None:
        self._begin()
        self.runtime.events.reset()

    def stop(self) -> None:
        atexit.unregister(self._at_exit)
        self._spool = None

    def record(self) -> dict[str, Any]:
        return {"device": self.runtime.device.type, **self.runtime.events.as_json()}

    def flush(self, is_last: bool = False) -> bool:
        """Hand the launcher what is known so far; false if that is not possible."""
        if (spool := self._spool) is None:
            return False
        with self._lock:
            self._serial += 1
            record = {**self.record(), "serial": self._serial}
            if any(not each.get("is_provisional") for each in record["findings"]):
                spool.claim(FOUND_WRONG)
            try:
                spool.write(self._name, record)
                is_written = True
            except OSError:
                is_written = False
            findings, now = list(map(id, record["findings"])), time.monotonic()
            is_due = not is_written and now > self._journaled[1] + JOURNAL_SECONDS
            if is_last or is_due or findings != self._journaled[0]:
                self._journaled = findings, now
                return spool.add_to_journal(self._name, record) or is_written
            return is_written

    def _at_exit(self) -> None:
        if not self.flush(is_last=True):
            close_run([self.record()], self.runtime.settings._replace(report=None))

    def _flushing_first(self, exit_now: Callable[[int], NoReturn]) -> Callable[[int], NoReturn]:
        def flush_and_exit(status: int) -> NoReturn:
            try:
                self.flush(is_last=True)
            finally:
                exit_now(status)

        return flush_and_exit
