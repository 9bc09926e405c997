"""Copies that bypass Python's methods: `torch.ops`, foreach, scatters, TorchScript, compiled graphs and extensions."""

from __future__ import annotations

import threading
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torchport.compat.kernel_order import beneath_foremost
from torchport.compat.kernels import Kernels
from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_modules import DYNAMO_GRAPHS
from torchport.compat.private_names import DisableTorchFunction, place
from torchport.compat.schemas import tensors_in
from torchport.core.runtime import Runtime
from torchport.redirect.copies.staging import NOT_IN_METAL, Staging, is_on_host, is_on_mps, is_unaligned

_OVERLOADS = {
    "copy_": ("default",),
    "copy": ("default",),
    "_foreach_copy_": ("default",),
    "_to_copy": ("default",),
    "type_as": ("default",),
    "to": ("device", "dtype_layout", "other"),
}
_SCATTERS = ("slice_scatter", "select_scatter", "diagonal_scatter", "as_strided_scatter")  # a clone, then a copy
_IN_CAPTURED_GRAPHS = {*_OVERLOADS, *_SCATTERS, "type", "setitem", "tensor", "as_tensor", "asarray", "new_tensor"}


class CopyKernel:
    def __init__(self, runtime: Runtime, staging: Staging) -> None:
        self._runtime, self._staging, self._kernels = runtime, staging, Kernels(runtime.ledger)
        self._lock, self._is_started = threading.Lock(), False
        runtime.ledger.defer(self._retire)

    def _retire(self) -> None:
        self._is_started = True  # a wrapper that someone kept must not start it again

    def install(self) -> None:
        runtime, ledger = self._runtime, self._runtime.ledger
        wrap(ledger, torch, "_foreach_copy_", self._starting_if_needed)
        for name in _SCATTERS:
            for owner in (torch, Tensor):
                wrap(ledger, owner, name, self._starting_if_needed)
        for name, overloads in _OVERLOADS.items():
            packet = getattr(torch.ops.aten, name)
            for op in (packet, *(getattr(packet, overload) for overload in overloads)):
                wrap(ledger, op, "_op", self._starting_if_needed)
        runtime.on_import(DYNAMO_GRAPHS, self._cover_compiler)
        runtime.on_import("torch.utils.cpp_extension", self._cover_extensions)

    def start(self) -> None:
        with self._lock:
            if not self._is_started:
                with beneath_foremost():
                    self._kernels.put_in_front("aten::copy_", "MPS", self._guarding)
                self._is_started = True

    def notice_scripted(self, node: torch.Node) -> None:
        """A scripted graph does not say where its tensors are, so any op that could copy between devices counts."""
        name = node.kind().removeprefix("aten::")
        if name in ("to", "as_tensor"):
            others = list(node.inputs())[1:]
            if not any("Device" in str(each.type()) or isinstance(each.type(), torch.TensorType) for each in others):
                return
        elif name not in _OVERLOADS:
            return
        self.start()

    def _guarding(self, present: Function) -> Function:
        from torchport.compat.forwarding import forwarding

        forward, staging = forwarding(torch.ops.aten.copy_.default, present), self._staging

        @never_compile
        def copy_(keys: Any, target: Tensor, source: Any, non_blocking: bool = False) -> Any:
            with DisableTorchFunction():
                if isinstance(source, Tensor) and is_on_host(target) is not is_on_host(source):
                    if non_blocking:
                        staging.blocked.hit()
                    if is_on_host(target) and is_on_host(source := staging.for_copy(target, source)):
                        return target.copy_(source)
            return forward(keys, (target, source), {})

        return copy_

    def _starting_if_needed(self, original: Function) -> Function:
        @never_compile
        def call(*args: Any, **kwargs: Any) -> Any:
            may_cross = len(args) > 1 or kwargs.keys() != {"dtype"}  # a cast is by far the commonest call
            if may_cross and not self._is_started and _needs_care([*args, *kwargs.values()]):
                self.start()
            return original(*args, **kwargs)

        return call

    def _cover_compiler(self, _: ModuleType) -> None:
        def noticing(original: Function) -> Function:
            def compile_graph(output: Any, module: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
                graphs = [each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule)]
                if any(_crosses(node) for graph in graphs for node in graph.nodes):
                    self.start()
                return original(output, module, *args, **kwargs)

            return compile_graph

        wrap(self._runtime.ledger, *place("OutputGraph.call_user_compiler"), noticing)

    def _cover_extensions(self, module: ModuleType) -> None:
        def noticing(original: Function) -> Function:
            def load(*args: Any, **kwargs: Any) -> Any:
                self.start()
                return original(*args, **kwargs)

            return load

        for name in ("load", "load_inline"):
            wrap(self._runtime.ledger, module, name, noticing)


def _needs_care(values: list[Any]) -> bool:
    """Whether a call involves both sides, and is non-blocking, has a dtype that Metal lacks, or may be unaligned."""
    with DisableTorchFunction():
        tensors = list(tensors_in(values))
        named = {str(each).partition(":")[0] for each in values if isinstance(each, torch.device | str)}
        on_host = [each for each in tensors if is_on_host(each)]
        if not (on_host or "cpu" in named) or not (named & {"mps", "cuda"} or any(map(is_on_mps, tensors))):
            return False
        dtypes = [each for each in values if isinstance(each, torch.dtype)] + [each.dtype for each in on_host]
        return (
            any(each is True for each in values)
            or not NOT_IN_METAL.isdisjoint(dtypes)
            or any(map(is_unaligned, on_host))
        )


def _crosses(node: torch.fx.Node) -> bool:
    if str(getattr(node.target, "__name__", node.target)).partition(".")[0] not in _IN_CAPTURED_GRAPHS:
        return False
    values = [each.meta.get("example_value") for each in (node, *node.all_input_nodes)]
    return {"cpu", "mps"} <= {each.device.type for each in tensors_in(values)}
