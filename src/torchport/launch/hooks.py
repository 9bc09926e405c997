"""What boot/sitecustomize.py calls: the start-up hooks once torch is imported, and `BeforeTorch` until then."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from types import ModuleType

from torchport.core.errors import TorchportError
from torchport.core.events import Events
from torchport.core.imports import ImportWatcher
from torchport.core.ledger import Ledger
from torchport.core.messages import say
from torchport.launch.spool import Spool


class BeforeTorch:
    """Supplies the removed names that need no torch, in a process that has not imported it, and reports their use."""

    def __init__(self, run: str) -> None:
        from torchport import removed

        self.ledger, self.events, self._imports = Ledger(), Events(), ImportWatcher()
        self._folder, self._started = json.loads(run)["spool"], time.time_ns()
        self.events.changed = self._flush
        atexit.register(self._flush)
        os.register_at_fork(after_in_child=self.events.reset)
        self.ledger.insert(sys.meta_path, 0, self._imports)
        removed.install_without_torch(self)

    def on_import(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._imports.watch(name, action)

    def stop(self) -> None:
        """Make way for the runtime, which installs the same names again."""
        self._imports.clear()
        self.ledger.undo()
        self._flush()

    def _flush(self) -> None:
        record = {"device": None, **self.events.as_json()}
        if self._folder and record["substitutions"]:
            with contextlib.suppress(OSError):
                # The name sorts after the runtimes' records, because the report takes its device from the first.
                Spool(self._folder).write(f"before-torch-{self._started}-{os.getpid()}", record)


def run_hooks(hooks: list[str]) -> None:
    # Right after torch's import a few more allocations can set off a full collection, which costs more than the hooks.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        _call_each(hooks)
    finally:
        if was_collecting:
            gc.enable()


def _call_each(hooks: list[str]) -> None:
    for hook in hooks:
        module, _, function = hook.partition(":")
        try:
            getattr(importlib.import_module(module), function)()
        except TorchportError as error:
            # An exception here would be a traceback, or be swallowed by `try: import torch`.
            with contextlib.suppress(AttributeError, OSError, ValueError):
                sys.stdout.flush()
            say(str(error))
            os._exit(2)
