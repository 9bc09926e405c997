"""Recording the ops of a CUDA graph.

CUDA captures without running. Results must have real shapes here, so the ops do run, and whatever they
overwrote is put back when the capture ends.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.compat.patching import Function
from torchport.compat.private_attributes import never_compile, plain_mode_base
from torchport.compat.private_names import _dispatch_has_kernel_for_dispatch_key
from torchport.compat.schemas import Op, map_tensors, signature_of, tensors_in
from torchport.core.ledger import Ledger
from torchport.gpus.locations import storage_of
from torchport.gpus.random.streams import CudaGenerator
from torchport.redirect.context import Redirect
from torchport.redirect.device_api import graph_rules
from torchport.redirect.device_api.graph_steps import Steps, plain_storage

aten = torch.ops.aten
_COPIES = (aten.copy_.default, aten.clone.default, aten._to_copy.default)


class _Call(NamedTuple):
    function: Function
    arguments: Any
    fresh: list[Tensor | None]
    grad_enabled: bool
    reads_device: bool


class Capture(plain_mode_base()):  # type: ignore[misc]
    def __init__(self, redirect: Redirect) -> None:
        super().__init__()
        self._redirect, self._is_on_gpu = redirect, redirect.locations.is_on_gpu
        self.steps = Steps(redirect)
        self._latest: _Call | None = None
        self._overwritten: dict[object, tuple[Tensor, Tensor]] = {}
        self._rules = Ledger()
        self._is_in_opaque_call = False

    def begin(self) -> None:
        generator = self._redirect.backend.generator()
        self._random_states = {generator: generator.get_state()}
        graph_rules.enforce(self._rules, lambda tensor: not self._is_in_opaque_call and self._is_from_device(tensor))
        self.__enter__()

    def end(self) -> None:
        self.__exit__(None, None, None)
        self._rules.undo()
        self._settle()
        with torch.inference_mode():
            while self._overwritten:
                target, before = self._overwritten.popitem()[1]
                target.copy_(before)
        for generator, state in reversed(self._random_states.items()):  # two may share one state
            generator.set_state(state)

    @never_compile
    def __torch_dispatch__(self, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_in_opaque_call:
            return op(*args, **kwargs)
        self._settle()
        if torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        reads_device = any(map(self._is_from_device, tensors_in((args, kwargs))))
        if reads_device:
            if graph_rules.would_wait(op, args, kwargs):
                raise graph_rules.waiting_error(op)
            signature = signature_of(op)
            self._save(tensors_in(list(map(signature.bind(args, kwargs).get, signature.written))))
        if generator := CudaGenerator.behind(kwargs.get("generator")):
            self._random_states.setdefault(generator, generator.get_state())
        result = self._run(op, args, kwargs)
        fresh = _fresh_among(result, (args, kwargs))
        # As on CUDA, a view is made once, now. In inference mode, one that may copy, such as `reshape`, arrives whole.
        if not op.is_view or (_is_composite(op) and any(each is not None for each in fresh)):
            arguments = map_tensors(_alias if op in _COPIES else self._freeze, (args, kwargs))
            self._latest = _Call(op, arguments, fresh, torch.is_grad_enabled(), reads_device)
        return result

    def record_opaque(self, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        """See compat/opaque_calls.py. Any of the tensors may be written."""
        if self._is_in_opaque_call:
            return function(*args, **kwargs)
        self._settle()
        self._is_in_opaque_call = True
        try:
            self._save(tensors_in((args, kwargs)))
            result = function(*args, **kwargs)
            arguments, fresh = map_tensors(_alias, (args, kwargs)), _fresh_among(result, (args, kwargs))
            self.steps.add(function, arguments, fresh, False)
        finally:
            self._is_in_opaque_call = False
        return result

    def _run(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        """What a kernel does to compute the op is not the program's doing."""
        self._is_in_opaque_call = True
        try:
            return op(*args, **kwargs)
        finally:
            self._is_in_opaque_call = False

    def _settle(self) -> None:
        """Keep the latest call, unless it was host work. On the CPU, an upload is known as one only after its op."""
        call, self._latest = self._latest, None
        if call is not None and (call.reads_device or any(map(self._is_on_gpu, tensors_in(call.fresh)))):
            self.steps.add(call.function, call.arguments, call.fresh, call.grad_enabled)

    def _is_from_device(self, tensor: Tensor) -> bool:
        """Downloads count, so that the host's part of a round trip is replayed too."""
        self._settle()
        return self._is_on_gpu(tensor) or self.steps.have_made(tensor)

    def _save(self, written: Iterable[Tensor]) -> None:
        for tensor in written:
            if not tensor.numel() or self.steps.have_made(tensor):
                continue
            key = object()
            if (storage := plain_storage(tensor)) is not None:
                key = id(storage), tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
                if 0 in tensor.stride():  # a broadcast, which cannot be copied into
                    sizes = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
                    tensor = tensor.data.as_strided(sizes, tensor.stride())
            if key not in self._overwritten:
                self._overwritten[key] = tensor.data, tensor.data.clone()

    def _freeze(self, tensor: Tensor) -> Tensor:
        """A host scalar is a kernel's argument, fixed at capture."""
        return tensor.data.clone() if tensor.dim() == 0 and not self._is_from_device(tensor) else tensor.data


def _is_composite(op: Op) -> bool:
    return bool(_dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"))


def _alias(tensor: Tensor) -> Tensor:
    """The same memory under today's shape."""
    return tensor.data


def _fresh_among(result: Any, arguments: Any) -> list[Tensor | None]:
    """An alias of each result that has memory of its own, and None for each other."""

    def memory_of(tensor: Tensor) -> int:
        return id(tensor if (storage := storage_of(tensor)) is None else storage)

    given = set(map(memory_of, tensors_in(arguments)))
    return [None if memory_of(each) in given else each.data for each in tensors_in(result)]
