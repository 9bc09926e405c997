"""Letting several threads use mps, whose one command buffer takes one at a time, on every release of torch.

https://github.com/pytorch/pytorch/issues/197805

The main thread runs bare. Each other thread has a tripwire, and its first op on the device puts a lock on every kernel.
"""

from __future__ import annotations

import _thread
import functools
import os
import threading
import weakref
from typing import Any

import torch

from torchport.compat import mps_bindings
from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import _C
from torchport.core.features import describe_failure
from torchport.core.running_threads import call_in_other_threads
from torchport.core.runtime import Runtime
from torchport.ops.threads.tripwire import Tripwire
from torchport.ops.threads.turns import Turns


def install(runtime: Runtime) -> None:
    ledger, turns = runtime.ledger, Turns(runtime)
    tripwire = Tripwire(runtime, turns.join)

    def watched(function: Function) -> Function:
        def run_watched(*args: Any, **kwargs: Any) -> Any:
            try:
                tripwire.watch_this_thread()
            except Exception as error:  # or `Thread.start` would wait for ever
                reason = f"off: {describe_failure(error)}"
                runtime.events.substitution("several threads on the device", reason, "differs", "feature-off").hit()
            return function(*args, **kwargs)

        return run_watched

    def starting(start: Function) -> Function:
        return lambda function, *args: start(watched(function) if callable(function) else function, *args)

    def cover_new_ops(_: object) -> None:
        turns.cover_new_ops()
        tripwire.cover_new_ops()

    wrap(ledger, threading.Thread, "_bootstrap_inner", watched)
    ledger.set(
        _thread, "start_new_thread", functools.wraps(_thread.start_new_thread)(starting(_thread.start_new_thread))
    )
    for name in mps_bindings.USING_THE_COMMAND_BUFFER:
        if hasattr(_C, name):
            wrap(ledger, _C, name, turns.taking_a_turn)
        else:
            ledger.skip(_C, name)
    if hasattr(torch.mps, "Stream"):  # from torch 2.15 on
        wrap(ledger, torch.mps.Stream, "synchronize", turns.taking_a_turn)
    runtime.on_import("torchvision", cover_new_ops)
    for renew in (turns.renew_locks, tripwire.renew_lock):
        _call_after_fork(renew)
    tripwire.watch_this_thread()
    if not call_in_other_threads(ledger, tripwire.watch_this_thread):
        turns.start_for_good()


def _call_after_fork(method: Function) -> None:
    alive = weakref.WeakMethod(method)  # a fork handler cannot be removed
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: (call := alive()) and call())
