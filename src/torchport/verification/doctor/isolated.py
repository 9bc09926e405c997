"""Probes that may end their process. Each gets one of its own, which ends without macOS's crash dialog."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

MAX_SECONDS = 6  # of the probe itself, after which it counts as hung
_FATAL = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGTRAP, signal.SIGALRM)


def threads_end_the_process() -> bool:
    """Not in a fork, where the device would fail for that reason."""
    code = f"import sys; sys.path[:] = filter(None, sys.path); import {__name__} as m; m._in_this_process(m._threads)"
    return _is_fatal(subprocess.run([sys.executable, "-c", code], capture_output=True).returncode)


def device_ends_a_forked_child() -> bool:
    return _in_a_fork(lambda: torch.ones(3, device="mps").cos().sum().item()) != 0


def host_works_in_a_forked_child() -> bool:
    return _in_a_fork(lambda: torch.testing.assert_close(torch.ones(64, 64) @ torch.eye(64), torch.ones(64, 64))) == 0


def _threads() -> None:
    def work(size: int) -> None:
        for step in range(1000):
            ramp = torch.arange(size + step % 8, device="mps", dtype=torch.float32)
            (ramp.sum() + torch.linspace(0, 1, size, device="mps").sum()).item()
            torch.mps.synchronize()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, (20_000, 30_000)))


def _in_a_fork(program: Callable[[], object]) -> int:
    torch.ones(2, device="mps").sum().item()
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.__stderr__.fileno())  # type: ignore[union-attr]
        torch.set_num_threads(1)  # as a DataLoader's worker does
        _in_this_process(program)
        os._exit(0)
    finally:
        os._exit(1)


def _in_this_process(program: Callable[[], object]) -> None:
    """A fatal signal becomes the exit status."""
    libc = ctypes.CDLL(None)
    for number in _FATAL:
        libc.signal(number, libc._exit)
    signal.alarm(MAX_SECONDS)
    program()


def _is_fatal(status: int) -> bool:
    if status and abs(status) not in _FATAL:
        raise RuntimeError(f"the probe's process ended with status {status}")
    return status != 0
