"""mps keeps a compiled graph for each op and shape, without limit: https://github.com/pytorch/pytorch/issues/132596.

From torch 2.13 on `empty_cache` drops them. No counter of torch shows them, so the process's heap is watched instead.
It is looked at where the program waits for the device anyway, and no op is under way.
"""

from __future__ import annotations

import functools
import time
from typing import Any

import torch

from torchport.backends.heap import heap_bytes
from torchport.compat.patching import Function, wrap
from torchport.core.releases import release_of
from torchport.core.runtime import Runtime

FIRST_BUDGET = 48 << 20
_SHARE_OF_WORKING_SET = 16  # the budget for graphs grows to one part in so many
_LEAST_SECONDS = 0.01  # between looks
_TIME_RATIO = 100  # of the time between looks to the time of one


def install(runtime: Runtime) -> None:
    if release_of(torch.__version__) < (2, 13):
        return
    watch = HeapWatch(runtime)
    for name in ("item", "tolist", "cpu", "backward"):
        wrap(runtime.ledger, torch.Tensor, name, functools.partial(_then_looking, watch))


def _then_looking(watch: HeapWatch, original: Function) -> Function:
    now = time.monotonic

    def method(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if now() >= watch.next_look and type(self) is torch.Tensor and self.is_mps:
            watch.look()
        return result

    return method


class HeapWatch:
    """Dropped graphs must be compiled again, so the budget grows each time: a finite set of shapes comes to rest."""

    def __init__(self, runtime: Runtime) -> None:
        self._row = runtime.events.substitution(
            "memory that grows with each new shape", "dropping mps's compiled graphs", "slower", "graph-cache"
        )
        self.next_look = 0.0
        self._budget, self._growth, self._heap = FIRST_BUDGET, 0, 0

    def look(self) -> None:
        start, before = time.thread_time(), self._heap
        self._heap = heap_bytes()
        self.next_look = time.monotonic() + max(_LEAST_SECONDS, (time.thread_time() - start) * _TIME_RATIO)
        # One jump is an import or a data set. Graphs add up over many steps.
        step = self._budget // 4
        self._growth = max(self._growth + max(min(self._heap - (before or self._heap), step), -step), 0)
        if self._growth >= self._budget:
            self._drop_graphs()

    def _drop_graphs(self) -> None:
        before = self._heap
        torch.mps.synchronize()
        torch.mps.empty_cache()
        self._heap, self._growth = heap_bytes(), 0
        were_graphs = before - self._heap >= self._budget // 4
        if were_graphs:
            self._row.hit()
        most = max(torch.mps.recommended_max_memory() // _SHARE_OF_WORKING_SET, FIRST_BUDGET)
        self._budget = min(self._budget * 5 // 4 if were_graphs else self._budget * 4, most)
