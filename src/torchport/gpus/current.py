"""The current GPU: the one that plain "cuda" means."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NamedTuple

from torchport.compat import private_names
from torchport.gpus.visible import own_gpu_index

_NO_BACKWARD_PASS = -1


class Choice(NamedTuple):
    gpu: int
    backward_pass: int  # the one that it was made in


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.choice: Choice | None = None
        self.remembered: list[Choice | None] = []


class CurrentGpu:
    """As on CUDA, each thread has its own, and a backward function runs with that of its gradients."""

    def __init__(self, kind: str) -> None:
        self._kind, self._thread = kind, _OfThread()
        self.of_gradients: Callable[[], int | None] | None = None  # set where there are several GPUs

    def get(self) -> int:
        if self.of_gradients is not None and (running := self._backward_pass()) != _NO_BACKWARD_PASS:
            choice = self._thread.choice
            is_chosen_here = choice is not None and choice.backward_pass == running
            if not is_chosen_here and (index := self.of_gradients()) is not None:
                return index
        return self.of_thread()

    def of_thread(self) -> int:
        """The thread's own choice, whichever backward function is running."""
        choice = self._thread.choice
        return own_gpu_index(self._kind) if choice is None else choice.gpu

    def set(self, index: int) -> None:
        self._thread.choice = Choice(index, self._backward_pass())

    def _backward_pass(self) -> int:
        """With one GPU it does not matter, so such a program runs on a torch that lacks this name."""
        return _NO_BACKWARD_PASS if self.of_gradients is None else private_names._current_graph_task_id()

    def remember(self) -> None:
        """At the start of a block that chooses a GPU."""
        self._thread.remembered.append(self._thread.choice)

    def restore(self) -> None:
        if self._thread.remembered:  # a generator's block may end in another thread
            self._thread.choice = self._thread.remembered.pop()
