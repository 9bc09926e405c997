"""Staging for the backward pass of what an extension did under autograd, which no call from Python surrounds.

What the pass needs is saved on the device, not as a host copy. So it sees later writes, its own writes arrive, and a
copy that outlives a call can only be one that the extension keeps.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import Function
from torchport.compat.private_attributes import never_compile, version_of
from torchport.compat.schemas import tensors_in
from torchport.host import HOST
from torchport.kernels.cuda_cpp.calling.staging import Stage

_SEEN = "torchport_seen"  # in a node's metadata


@dataclass(slots=True)
class _Saved:
    tensor: Tensor
    watched: Tensor  # autograd leaves the check for writes in place to whoever hooks its saving
    version: int

    def leave(self, stage: Stage) -> None:
        """Lets go of the call's copies, and watches the program's own tensor if there is one."""
        writes, theirs = version_of(self.tensor) - self.version, stage.counterpart_of(self.tensor)
        self.tensor = stage.at_home(on_host := self.tensor.detach())
        if theirs is not None and not theirs.is_inference():
            self.watched, self.version = theirs.detach(), version_of(theirs) - writes
        elif self.tensor is not on_host:
            self.watched, self.version = self.tensor, version_of(self.tensor) - writes


class BackwardPasses:
    def __init__(self, new_stage: Callable[[], Stage]) -> None:
        self._new_stage, self._running = new_stage, threading.local()

    @contextlib.contextmanager
    def recording(self, stage: Stage, function: Function) -> Iterator[Function]:
        """Around a whole call, which is to use the function that this yields."""
        every: list[_Saved] = []

        @never_compile
        def pack(tensor: Tensor) -> _Saved:
            every.append(_Saved(tensor, tensor.detach(), version_of(tensor)))
            return every[-1]

        def recorded(*args: Any, **kwargs: Any) -> Any:
            self._stop_at(given := list(tensors_in((args, kwargs))))
            with torch.autograd.graph.saved_tensors_hooks(pack, self._unpack):
                result = function(*args, **kwargs)
            self._surround([*given, *tensors_in(result)])
            return result

        try:
            yield recorded
        finally:
            for saved in every:
                saved.leave(stage)
            every.clear()

    @never_compile
    def _unpack(self, saved: _Saved) -> Tensor:
        if version_of(saved.watched) != saved.version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace operation: "
                f"a tensor of shape {list(saved.tensor.shape)} that a CUDA extension saved"
            )
        if saved.tensor.device == HOST:
            return saved.tensor
        return (getattr(self._running, "stage", None) or self._new_stage()).down(saved.tensor)

    def _stop_at(self, tensors: Iterable[Tensor | None]) -> None:
        """The history of these is the program's own."""
        for tensor in tensors:
            if tensor is not None and tensor.grad_fn is not None:
                tensor.grad_fn.metadata[_SEEN] = True  # type: ignore[index]

    def _surround(self, tensors: Iterable[Tensor | None]) -> None:
        """Hooks each node that the extension has added to the history of these."""
        waiting: list[Any] = [tensor.grad_fn for tensor in tensors if tensor is not None]
        while waiting:
            if (node := waiting.pop()) is not None and _SEEN not in node.metadata:
                node.metadata[_SEEN] = True
                self._hook(node)
                waiting += (earlier for earlier, _ in node.next_functions)

    def _hook(self, node: Any) -> None:
        may_write = not type(node).__name__[-1].isdigit()  # torch's own formulas, such as MulBackward0, only read
        outer: list[Stage | None] = []  # passes may nest

        @never_compile
        def enter(gradients: tuple[Tensor | None, ...]) -> None:
            self._stop_at(gradients)
            outer.append(getattr(self._running, "stage", None))
            self._running.stage = self._new_stage()

        @never_compile
        def leave(gradients: tuple[Tensor | None, ...], _: object) -> None:
            stage, self._running.stage = self._running.stage, outer.pop()
            if may_write:
                stage.write_back()
                stage.finish()
            self._surround(gradients)  # with create_graph

        node.register_prehook(enter)
        node.register_hook(leave)
