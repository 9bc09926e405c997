"""What boot/sitecustomize.py starts in a process that wants a removed name or a patch before it imports torch."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import time
from collections.abc import Callable
from types import ModuleType

from torchport.core.events import Events
from torchport.core.imports import on_import
from torchport.core.ledger import Ledger
from torchport.launch.launcher import PATCHED_VARIABLE
from torchport.launch.spool import Spool


class BeforeTorch:
    """Supplies the removed names and patches that need no torch, in a process without it, and reports their use."""

    def __init__(self, run: str) -> None:
        from torchport import integrations, removed

        self.ledger, self.events = Ledger(), Events()
        self._folder, self._started = json.loads(run)["spool"], time.time_ns()
        self.events.changed = self._flush
        atexit.register(self._flush)
        os.register_at_fork(after_in_child=self.events.reset)
        removed.install_without_torch(self)
        if os.environ.get(PATCHED_VARIABLE):
            integrations.install_without_torch(self)

    def on_import(self, name: str, action: Callable[[ModuleType], None]) -> None:
        on_import(self.ledger, name, action)

    def stop(self) -> None:
        """Make way for the runtime, which installs the same again."""
        self.ledger.undo()
        self._flush()

    def _flush(self) -> None:
        record = {"device": None, **self.events.as_json()}
        if self._folder and record["substitutions"]:
            with contextlib.suppress(OSError):
                # The name sorts after the runtimes' records, because the report takes its device from the first.
                Spool(self._folder).write(f"before-torch-{self._started}-{os.getpid()}", record)
