"""Processes as macOS has them: workers are spawned, Metal does not survive a fork, and `os` lacks Linux's functions."""

from __future__ import annotations

import _multiprocessing
import copy
import functools
import multiprocessing
import os
from typing import Any, NoReturn

from torchport.compat.kernels import Kernels
from torchport.core.ledger import Ledger
from torchport.sim.machine import Machine
from torchport.sim.switch import refuse_everything, while_on

# Not those that the standard library has already found and goes on to use, such as O_TMPFILE and listxattr.
_LINUX_ONLY = ("sched_getaffinity", "sched_setaffinity", "fdatasync", "posix_fadvise", "POSIX_FADV_")


class _Semaphore(_multiprocessing.SemLock):
    """macOS has no sem_getvalue: https://docs.python.org/3/library/multiprocessing.html#multiprocessing.Queue.qsize"""

    def _get_value(self) -> NoReturn:
        raise NotImplementedError


def _patch(machine: Machine, ledger: Ledger) -> None:
    default: Any = vars(multiprocessing.context)["_default_context"]
    ledger.defer(functools.partial(_change_default, default, default._default_context))
    _change_default(default, multiprocessing.get_context("spawn"))
    for name in [name for name in vars(os) if name.startswith(_LINUX_ONLY)]:
        ledger.set_item(vars(os), name, None)
        delattr(os, name)
    ledger.set(_multiprocessing, "SemLock", _Semaphore)
    if hasattr(os, "process_cpu_count"):  # Python 3.13's calls sched_getaffinity
        ledger.set(os, "process_cpu_count", os.cpu_count)


def _change_default(default: Any, context: Any) -> None:
    if default._actual_context is default._default_context and default._actual_context is not _named(default):
        default._actual_context = None  # it was settled by use, and not by the program's choice
    default._default_context = copy.copy(context)  # a copy tells the two apart


def _named(default: Any) -> Any:
    return multiprocessing.get_context(default._default_context.get_start_method())


configure = while_on("spawn", _patch)


def install(machine: Machine) -> None:
    copies = Kernels(None)

    def after_fork() -> None:
        if "spawn" in machine.profile.hazards and machine.native.sim_was_used():
            refuse_everything(machine, _crash)
            copies.replace("aten::copy_", "MPS", lambda *args, **kwargs: _crash())  # a plain copy is no kernel there

    os.register_at_fork(after_in_child=after_fork)


def _crash() -> NoReturn:
    """torch has no check for this, and a Mac crashes or hangs: https://github.com/pytorch/pytorch/pull/178037"""
    os.write(2, b"simulated Mac: this process was forked after Metal had started, and has used the device. Aborting.\n")
    os.abort()
