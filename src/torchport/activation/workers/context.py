"""multiprocessing's default context: workers are forked, as on Linux, except those that use the device.

Forking gives a worker all of the program's state, so its failures are loud. Spawning may silently give it less. But
Metal does not work in a forked process, so a worker whose code names the device is spawned if it can be.
"""

from __future__ import annotations

import multiprocessing
import multiprocessing.context
import signal
import sys
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from torchport.activation.workers.after_fork import SPAWN_ADVICE, expects_device, prepare_system_libraries
from torchport.core.events import Substitution
from torchport.core.messages import say
from torchport.core.runtime import Runtime

if TYPE_CHECKING:
    from torchport.activation.workers.device_use import Reach

_CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGTRAP")
_SPAWN: Any = multiprocessing.context.SpawnContext()


def install(runtime: Runtime) -> None:
    default: Any = vars(multiprocessing.context)["_default_context"]
    if default._default_context.get_start_method() != "spawn":
        return
    ours = LinuxContext()
    runtime.ledger.set(default, "_default_context", ours)
    runtime.ledger.defer(lambda: setattr(default, "_actual_context", None) if default._actual_context is ours else None)
    is_worker = multiprocessing.parent_process() or hasattr(multiprocessing.current_process(), "_inheriting")
    if default.get_start_method(allow_none=True) == "spawn" and not is_worker:
        _cover_spawning(runtime)


def _cover_spawning(runtime: Runtime) -> None:
    """The method was settled before torchport started, and nothing tells the program's choice from a first use.

    So it stays, except for a worker whose code is in a notebook's cell, where a spawned process could not find it.
    """
    row = runtime.events.substitution(
        "workers, whose start method was settled before torchport started", "spawned", "differs", "spawned-workers"
    )
    spawn = _SPAWN.Process._Popen

    def start(process: BaseProcess) -> Any:
        from torchport.activation.workers.device_use import Reach

        if not hasattr(sys.modules["__main__"], "__file__") and Reach(process, runtime.device.type).needs_main:
            _forked_row(runtime).hit()
            return _fork(process)
        row.hit()
        return spawn(process)

    runtime.ledger.set(_SPAWN.Process, "_Popen", staticmethod(start))


def _forked_row(runtime: Runtime) -> Substitution:
    return runtime.events.substitution("spawned workers", "forked, as on Linux", "same", "forked-workers")


class Worker(BaseProcess):
    _start_method = None

    def __reduce__(self) -> Any:
        """A spawned worker gets the usual class: it cannot import this module until it has imported torch."""
        return object.__new__, (multiprocessing.Process if type(self) is Worker else type(self),), vars(self)

    @staticmethod
    def _Popen(process: BaseProcess) -> Any:
        if (runtime := Runtime.active) is None:  # a pool has outlived `disable`
            return _fork(process)
        from torchport.activation.workers.device_use import Reach

        reach = Reach(process, runtime.device.type)
        if reach.uses_device and (spawned := _spawn(process, reach)) is not None:
            runtime.events.substitution(
                "a forked worker that uses the GPU",
                "a spawned one, given the program's globals that it reads",
                "differs",
                "spawned-workers",
            ).hit()
            return spawned
        _forked_row(runtime).hit()
        before = expects_device.set(reach.uses_device)
        try:
            return _fork(process)
        finally:
            expects_device.reset(before)


class LinuxContext(multiprocessing.context.BaseContext):
    _name = "fork"
    Process = Worker
    # Queues and events are made of these. Only a spawning context's locks can go to both kinds of worker.
    Lock, RLock, Semaphore, BoundedSemaphore = _SPAWN.Lock, _SPAWN.RLock, _SPAWN.Semaphore, _SPAWN.BoundedSemaphore


def _spawn(process: BaseProcess, reach: Reach) -> Any:
    """The started process, or None if it cannot be spawned."""
    from torchport.activation.workers import carried_state, main_module

    if not main_module.can_be_left_behind(reach.needs_main):
        return None
    vars(process)["_torchport_state"] = carried_state.Carried(reach.variables)
    try:
        return _SPAWN.Process._Popen(process)
    except OSError:
        raise
    except Exception:  # it cannot be pickled, so it has not been started
        return None
    finally:
        del vars(process)["_torchport_state"]


def _fork(process: BaseProcess) -> Any:
    from multiprocessing.popen_fork import Popen

    in_child, bootstrap = prepare_system_libraries(), process._bootstrap  # type: ignore[attr-defined]

    def prepare_and_bootstrap(**options: Any) -> int:
        in_child()
        vars(process)["_after_fork"] = getattr(BaseProcess, "_after_fork", None)  # a spawning class turns it off
        return bootstrap(**options)

    class Forked(Popen):
        def poll(self, *flag: int) -> int | None:  # type: ignore[override]
            was_running = self.returncode is None
            status = super().poll(*flag)
            for name in _CRASHES if was_running and status else ():
                if status == -getattr(signal, name):
                    say(
                        f"worker {self.pid} died of {name}. It was forked, as on Linux, and Metal and some other "
                        f"libraries of macOS do not survive that. {SPAWN_ADVICE}"
                    )
            return status

    vars(process)["_bootstrap"] = prepare_and_bootstrap
    try:
        return Forked(process)
    finally:
        del vars(process)["_bootstrap"]
