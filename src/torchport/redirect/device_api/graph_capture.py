"""Recording the ops of a CUDA graph.

CUDA captures without running. Results must have real shapes here, so the ops do run, and whatever they
overwrote is put back when the capture ends.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from torchport.compat.private_names import TorchDispatchMode
from torchport.compat.schemas import Op, map_tensors, signature_of, tensors_in
from torchport.core.errors import not_portable
from torchport.gpus.random.streams import CudaGenerator
from torchport.redirect.context import Redirect

_WOULD_WAIT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Capture(TorchDispatchMode):  # type: ignore[name-defined]
    def __init__(self, redirect: Redirect) -> None:
        super().__init__()
        self._redirect = redirect
        self._steps: list[tuple[Any, Any, Any, list[torch.Tensor | None]]] = []
        self._overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []

    def begin(self) -> None:
        generator = self._redirect.backend.generator()
        self._random_states = {generator: generator.get_state()}
        self._optimizer_check = register_optimizer_step_pre_hook(_require_capturable)
        self.__enter__()

    def end(self) -> None:
        self.__exit__(None, None, None)
        self._optimizer_check.remove()
        with torch.inference_mode():
            while self._overwritten:
                target, before = self._overwritten.pop()
                target.copy_(before)
        for generator, state in reversed(self._random_states.items()):  # two may share one state
            generator.set_state(state)

    def __torch_dispatch__(self, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = list(tensors_in((args, kwargs)))
        on_device = any(map(self._redirect.locations.is_on_gpu, inputs))
        if op.is_view or torch.Tag.inplace_view in op.tags or (inputs and not on_device and "device" not in kwargs):
            return op(*args, **kwargs)  # as on CUDA, views and host work happen once, now
        signature = signature_of(op)
        written = tensors_in(list(map(signature.bind(args, kwargs).get, signature.written)))
        saved = [(tensor.data, tensor.clone()) for tensor in written]
        if generator := CudaGenerator.behind(kwargs.get("generator")):
            self._random_states.setdefault(generator, generator.get_state())
        result = op(*args, **kwargs)
        outputs = list(tensors_in(result))
        if not on_device and not any(map(self._redirect.locations.is_on_gpu, outputs)):
            return result
        if _WOULD_WAIT.intersection(op.tags) and not _is_integer_indexing(op, args):
            raise not_portable(
                f"operation not permitted when stream is capturing: {op} needs the device's values now",
                "Move it out of the graph, as on CUDA.",
            )
        self._overwritten += [(target, before) for target, before in saved if target.numel()]
        frozen_args, frozen_kwargs = map_tensors(self._freeze, (args, kwargs))
        fresh = [None if any(output is tensor for tensor in inputs) else output.data for output in outputs]
        self._steps.append((op, frozen_args, frozen_kwargs, fresh))
        return result

    def _freeze(self, tensor: torch.Tensor) -> torch.Tensor:
        """The same memory under today's shape; a host scalar is a kernel argument, fixed at capture."""
        return tensor.clone() if tensor.dim() == 0 and not self._redirect.locations.is_on_gpu(tensor) else tensor.data

    def replay(self) -> None:
        with torch.inference_mode(), torch.autocast(self._redirect.real, enabled=False):
            for op, args, kwargs, targets in self._steps:
                for target, value in zip(targets, tensors_in(self._run(op, args, kwargs)), strict=True):
                    if target is not None:
                        target.copy_(value)

    def _run(self, op: Op, args: Any, kwargs: Any) -> Any:
        try:
            return op(*args, **kwargs)
        except Exception as error:  # such as an op that makes a float64 tensor
            if (result := self._redirect.runtime.recover(error, op, args, dict(kwargs))) is NotImplemented:
                raise
            return result


def _is_integer_indexing(op: Op, args: Any) -> bool:
    return op is torch.ops.aten.index.Tensor and all(index.dtype != torch.bool for index in tensors_in(args[1]))


def _require_capturable(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if not all(group.get("capturable", True) for group in optimizer.param_groups):
        raise not_portable(
            f"attempting CUDA graph capture of step() for {type(optimizer).__name__}, whose step count is on the host",
            "Create the optimizer with capturable=True, as on CUDA.",
        )
