"""Calling the start-up hooks in a process that has just imported torch."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import sys

from torchport.core.errors import TorchportError
from torchport.core.messages import say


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
            _suspend_pytest_capture()
            say(str(error))
            os._exit(2)


def _suspend_pytest_capture() -> None:
    """pytest holds stderr back for a report, which it cannot print after `os._exit`."""
    if manager_class := getattr(sys.modules.get("_pytest.capture"), "CaptureManager", None):
        for manager in (each for each in gc.get_objects() if type(each) is manager_class):
            with contextlib.suppress(Exception):
                manager.suspend()
