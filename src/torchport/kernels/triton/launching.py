"""Launching a kernel: its arguments, its batches of programs, and the replay of a launch that was seen before."""

from __future__ import annotations

import math
import operator
import threading
from collections import OrderedDict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from torchport.compat.private_names import DisableTorchFunction, _DisableAutocast
from torchport.kernels.triton.arguments import Arguments
from torchport.kernels.triton.engine import errors
from torchport.kernels.triton.engine.batches import Batch
from torchport.kernels.triton.engine.context import History, Launch, host_array, now
from torchport.kernels.triton.engine.recording import Recorder
from torchport.kernels.triton.engine.replay import Replay
from torchport.kernels.triton.functions import Function

PROGRAMS_AT_ONCE: int | None = None  # for tests; otherwise it follows from the size of the kernel's blocks
# The most elements in one value of a batch. A replay has little cost for each op, so its values can fit the cache.
_BUDGETS = {"interpreted": 1 << 20, "replayed": 1 << 18, "accelerator": 1 << 23}
_WAITING_PROGRAMS = 1024  # so many can wait for each other: the multiprocessors that the driver reports
_MOST_REPLAYS, _MOST_REPLAY_BYTES = 2048, 128 << 20


class _Replays:
    """The launches seen lately. One is recorded when it comes for the second time."""

    def __init__(self) -> None:
        self._seen: OrderedDict[object, Replay | bool] = OrderedDict()  # or whether it is worth recording
        self._bytes, self._lock = 0, threading.Lock()

    def clear(self) -> None:
        with self._lock:
            self._seen.clear()
            self._bytes = 0

    def find(self, key: object) -> Replay | bool:
        with self._lock:
            known = self._seen.get(key)
            if known is not None:
                self._seen.move_to_end(key)
                return known
        self.keep(key, True)
        return False

    def keep(self, key: object, replay: Replay | bool) -> None:
        with self._lock:
            self._bytes += getattr(replay, "size", 0) - getattr(self._seen.get(key), "size", 0)
            self._seen[key] = replay
            while len(self._seen) > _MOST_REPLAYS or self._bytes > _MOST_REPLAY_BYTES:
                self._bytes -= getattr(self._seen.popitem(last=False)[1], "size", 0)


replays = _Replays()


def launch(fn: Any, grid: Sequence[Any], arguments: dict[str, Any], constants: Collection[str]) -> None:
    """Run `fn`, a kernel's Python function. `arguments` has every parameter, and `constants` names the constexprs."""
    function = Function.of(fn)
    try:
        with DisableTorchFunction(), _DisableAutocast(), torch.inference_mode():
            function.scope.check_unchanged(set())
            sizes = _grid(grid)
            if 0 not in sizes:
                _launch(function, sizes, Arguments(function, arguments, constants))
    except Exception as error:
        shown = errors.located(error, fn.__name__, fn.__code__.co_filename, fn.__code__.co_firstlineno)
        if shown is error:
            raise
        raise shown.with_traceback(error.__traceback__) from None


def _grid(grid: Sequence[Any]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, grid))
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0 or max(sizes) >= 1 << 31:
        raise errors.CompilationError(f"a grid has one to three sizes from 0 to 2**31 - 1, unlike {sizes}")
    return (*sizes, 1, 1)[:3]


def _launch(function: Function, grid: tuple[int, ...], arguments: Arguments) -> None:
    history = function.histories.setdefault(tuple(arguments.constants_key), History())
    tables = {
        each: host_array(each.flat) for each in arguments.memories if each.name in history.tables and each.is_table
    }
    contents = [(memory.name, array.tobytes()) for memory, array in tables.items()]
    key = (function, grid, arguments.device, PROGRAMS_AT_ONCE, *arguments.key, *contents)
    known = replays.find(key) if arguments.is_repeatable else False
    if isinstance(known, Replay):
        known.run([memory.flat for memory in arguments.memories])
        return
    state = Launch(arguments.device, grid, history, Recorder() if known else None)
    for memory, array in tables.items():  # reading these does not end the recording, because they are in its key
        state.host_copies.setdefault(memory.storage, {})[memory.flat.dtype] = array
    if arguments.device.type != "cpu":
        state.budget = _BUDGETS["accelerator"]
    else:
        state.budget = _BUDGETS["replayed" if known else "interpreted"] * min(torch.get_num_threads(), 8)
    state.fixed_batch = PROGRAMS_AT_ONCE
    if function.waits or function.helper_waits:
        state.axis_strides = (1, grid[0], grid[0] * grid[1])  # the order in which a GPU starts them
        # A helper returns for all its programs together, so one that waits could never see a lock released.
        state.fixed_batch = 1 if function.helper_waits else _WAITING_PROGRAMS
    outer, now.launch = now.launch, state
    try:
        _interpret(function, state, arguments.bound(state))
    except errors.CompileTimeAssertionFailure as failure:
        failure.wrote = state.writes > 0
        raise
    finally:
        now.launch = outer
    if known:
        recorder = state.recorder
        replays.keep(key, recorder is not None and not recorder.is_too_large and Replay(recorder, state.device))


def _interpret(function: Function, state: Launch, variables: dict[str, Any]) -> None:
    done, total = 0, math.prod(state.grid)
    first = next((stretch for stretch in function.stretches if stretch.code is not None), None)
    grows = function.waits and not function.helper_waits

    def start_more(stuck: int) -> list[Batch]:
        """A lock needs no more programs than fit in memory, but a barrier needs them all."""
        nonlocal done
        programs = np.arange(done, min(total, done + min(stuck, _WAITING_PROGRAMS - stuck)))
        done += len(programs)
        return [function.batch(programs, variables)] if len(programs) else []

    while done < total:
        most = min(state.affordable_programs(first), _WAITING_PROGRAMS) if grows else state.most_programs(first)
        unit = max(stride for stride in state.axis_strides if stride <= most)  # whole rows of the grid make views
        end = total if total - done <= most + most // 2 else (done + most) // unit * unit
        state.programs, done = np.arange(done, end), end
        function.run(state.programs, variables, start_more if grows else None)
        for borrowers in state.borrowers.values():
            borrowers.clear()
