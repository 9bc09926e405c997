"""Running a command so that signals and exit status behave as if torchport were not in between."""

from __future__ import annotations

import contextlib
import os
import select
import signal
from collections.abc import Callable, Mapping
from typing import NoReturn

from torchport.core.errors import UsageError

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_WITNESS_SECONDS = 0.25


def supervise(command: list[str], environment: Mapping[str, str], abandoned: Callable[[], None]) -> int:
    """Wait for `command`; the result is its exit status, or minus the signal that ended it.

    A small witness process shares our process group. A signal that it also got went to the whole group, as Ctrl-C
    does, and must not reach the program twice. If we are killed outright, it ends the program and calls `abandoned`.
    """
    if not hasattr(os, "fork"):
        raise UsageError("this command needs Linux or macOS. Put `import torchport.auto` in the program instead.")
    numbers = [getattr(signal, name) for name in _PASSED_ON]  # one that we ignore, the program starts out ignoring
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        python_ignores = (signal.SIGPIPE, signal.SIGXFSZ)
        program = os.posix_spawn(command[0], command, environment, setsigmask=mask, setsigdef=python_ignores)
    except OSError as error:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        raise UsageError(f"cannot start {command[0]!r}: {error.strerror}. Check that it is a program.") from None
    lifeline, keep_alive = os.pipe()
    seen, tell = os.pipe()
    if (witness := os.fork()) == 0:
        os.close(keep_alive)
        _witness(numbers, program, lifeline, tell, abandoned)
    os.close(lifeline)
    os.close(tell)
    os.set_blocking(seen, False)

    def pass_on(number: int, frame: object) -> None:
        if not _witness_got_one(seen):
            with contextlib.suppress(ProcessLookupError):
                os.kill(program, number)

    before = {number: signal.signal(number, pass_on) for number in numbers}
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = os.waitstatus_to_exitcode(os.waitpid(program, 0)[1])
    for number, handler in before.items():
        signal.signal(number, handler)
    with contextlib.suppress(BrokenPipeError):
        os.write(keep_alive, b".")
    os.waitpid(witness, 0)
    os.close(keep_alive)
    os.close(seen)
    return status


def _witness_got_one(seen: int) -> bool:
    select.select([seen], [], [], _WITNESS_SECONDS)
    try:
        return bool(os.read(seen, 1))
    except BlockingIOError:  # also when the handler of a second signal ran in between, and took the byte
        return False


def _witness(numbers: list[int], program: int, lifeline: int, tell: int, abandoned: Callable[[], None]) -> NoReturn:
    try:
        for number in numbers:
            signal.signal(number, lambda *_: os.write(tell, b"."))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
        if not os.read(lifeline, 1):
            with contextlib.suppress(ProcessLookupError):
                os.kill(program, signal.SIGKILL)
            abandoned()
    finally:
        os._exit(0)


def die_of(number: int) -> int:
    """End this process by the signal that ended the program, so that a shell sees no difference."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core file would overwrite the program's
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number
