"""A graph as dynamo captured it, kept from before its backend could change it."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from torchport.compat.private_attributes import backend_name
from torchport.compat.private_modules import CUDA_GRAPH_TREES, INDUCTOR_LOWERING
from torchport.compat.private_names import _DisableTorchDispatch, tree_leaves


def device_of(module: GraphModule) -> torch.device | None:
    values = tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    devices = (each.device for each in values if isinstance(each, Tensor))
    return next((each for each in devices if each.type not in ("cpu", "meta")), None)


def source_of(module: GraphModule) -> str:
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    return "\n".join(graph.python_code("self").src.strip() for graph in graphs)


def copy_of(module: GraphModule) -> GraphModule:
    """It shares the tensors, but no graph."""
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in graph.nodes:
        node.meta = {}  # it refers to the tensors of the first call
    copied = GraphModule(module, graph)
    copied.meta = dict(module.meta)
    for name, child in copied.named_children():
        if isinstance(child, GraphModule):
            setattr(copied, name, copy_of(child))
    return copied


def may_use_cuda_graphs(compiler: Any, module: GraphModule) -> bool:
    """Inductor says so. Of another backend, only the import is a sign, and `torch.compiler.reset` makes that too."""
    if CUDA_GRAPH_TREES not in sys.modules:
        return False
    settings: dict[str, Any] = getattr(compiler, "get_compiler_config", dict)() or {}
    return bool(settings.get("triton.cudagraphs", True) or module.meta.get("cudagraph_annotation"))


class Graph:
    def __init__(self, module: GraphModule, compiled: Callable[..., Any], compiler: Any, device: torch.device) -> None:
        backend = backend_name(compiler)
        self.module, self.compiled, self.backend, self.device = module, compiled, backend, device
        self.eager: Callable[..., Any] = module.forward
        self.may_reorder = INDUCTOR_LOWERING in sys.modules and backend != "aot_eager"  # any backend may call Inductor
        self.may_replay = device.type == "cuda" and may_use_cuda_graphs(compiler, module)
        self.may_draw = False  # until an eager run meets an op that is random, or that cannot be seen into
        self.calls = 0
        self.is_wrong = False  # once it is, healing runs it op by op

    @functools.cached_property
    def _attributes(self) -> list[Tensor]:
        names = [node.target for node in self.module.graph.nodes if node.op == "get_attr"]
        named = [functools.reduce(getattr, name.split("."), self.module) for name in names]
        return [each for each in (*named, *self.module.buffers()) if isinstance(each, Tensor)]

    @contextlib.contextmanager
    def keeping_attributes(self) -> Iterator[None]:
        """Tensors that the graph holds rather than takes cannot be replaced by copies."""
        with _DisableTorchDispatch(), torch.no_grad():
            saved = [(each, each.clone()) for each in self._attributes]
        try:
            yield
        finally:
            with _DisableTorchDispatch(), torch.no_grad():
                for tensor, values in saved:
                    if not torch.equal(tensor, values):
                        tensor.data.copy_(values)
