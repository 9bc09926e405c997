"""Running a compiled kernel. No program runs a line that it would not run on a GPU, so nothing needs a mask.

The batch at the earliest place always goes first. So batches that a branch has parted meet again where its paths do.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from torchport.kernels.triton.engine.batches import Batch, Mismatch
from torchport.kernels.triton.engine.compiler import END, RESULT, TEST, Stretch
from torchport.kernels.triton.engine.context import now
from torchport.kernels.triton.engine.errors import NotCovered

Results = list[tuple[np.ndarray, Any]]  # some programs, and what they returned
_MOST_IDLE_TURNS = 200


def run(
    stretches: list[Stretch], batch: Batch, results: Results, start_more: Callable[[int], list[Batch]] | None = None
) -> None:
    """`start_more` is told how many programs are stuck, and may give later ones of the grid."""
    launch, ready = now.launch, [batch]
    waiting: list[Batch] = []
    idle_turns, progress = 0, (-1, 0)
    while ready or waiting:
        if not ready:  # all others have had their turn, and may have released a lock
            before, progress = progress, (launch.writes, sum(len(each.programs) for each in waiting))
            idle_turns = idle_turns + 1 if progress == before else 0
            if idle_turns > _MOST_IDLE_TURNS:
                loop = stretches[waiting[0].place]
                error = NotCovered("programs wait in a loop for others that cannot run meanwhile")
                error.place = loop.code and (loop.code.co_filename, loop.statements[0].lineno)
                raise error
            ready, waiting = waiting, []
            if start_more is not None and progress[1] == before[1]:
                ready += start_more(progress[1])
        batch = ready.pop() if len(ready) == 1 else _earliest(ready, stretches)
        _advance(stretches, batch, ready, waiting, results)


def _earliest(ready: list[Batch], stretches: list[Stretch]) -> Batch:
    place = min(each.place for each in ready)
    arrived = [each for each in ready if each.place == place]
    if len(arrived) > 1:
        with contextlib.suppress(Mismatch):  # they then go on apart, which is slower but right
            merged = Batch.merged(sorted(arrived, key=lambda each: each.programs[0]), stretches[place].live)
            ready[:] = [each for each in ready if each.place != place]
            return merged
    ready.remove(arrived[0])
    return arrived[0]


def _advance(
    stretches: list[Stretch], batch: Batch, ready: list[Batch], waiting: list[Batch], results: Results
) -> None:
    """Run until the batch returns, splits, waits or reaches a place where it may meet another."""
    launch, variables = now.launch, batch.variables
    horizon = min([each.place for each in ready], default=END)
    while True:
        stretch = stretches[batch.place]
        if stretch.code is not None:
            most = launch.most_programs(stretch)
            if len(batch.programs) > 2 * most:  # keeps memory bounded in a branch with larger blocks
                run(stretches, batch.part(slice(most), stretch.live), results)
                ready.append(batch.part(slice(most, None), stretch.live))
                return
            if batch.shares:
                batch.fetch(stretch.reads)
                for name in stretch.writes:
                    batch.shares.pop(name, None)
            launch.programs = batch.programs
            exec(stretch.code, variables)
            launch.history.visited.add(stretch)
        batch.place = stretch.next
        if stretch.otherwise is not None and (truth := variables[TEST]) is not True:
            if truth is not False:
                for rows, place in ((truth, stretch.next), (~truth, stretch.otherwise)):
                    ready.append(batch.part(rows, stretches[place].live))
                    ready[-1].place = place
                return
            batch.place = stretch.otherwise
        if batch.place == END:
            results.append((batch.programs, variables.get(RESULT)))
            return
        if stretch.waits or batch.place >= horizon:
            (waiting if stretch.waits else ready).append(batch)
            return
