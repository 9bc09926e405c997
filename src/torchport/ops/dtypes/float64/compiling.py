"""Doubles in a graph that torch.compile has captured."""

from __future__ import annotations

import threading
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_modules import AOT_GRAPHS, DYNAMO_GRAPHS
from torchport.compat.private_names import place, tree_leaves
from torchport.core.runtime import Runtime
from torchport.ops.dtypes.float64.doubles import SINGLE_OF


class _TracedDouble(Exception):
    """Ends a backend's work on a graph."""


def cover_compiler(runtime: Runtime, call_with_mode: Function) -> None:
    """No backend can generate doubles for the device, so a captured graph that makes one runs op by op.

    Dynamo's graph hides the insides of some functions. They show when a backend traces it down to ops.
    """
    backend = threading.local()

    def is_double(value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.dtype in SINGLE_OF and value.device.type == runtime.device.type

    def makes_double(module: torch.fx.GraphModule, key: str) -> bool:
        graphs = [each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule)]
        return any(map(is_double, tree_leaves([node.meta.get(key) for graph in graphs for node in graph.nodes])))

    def covering(original: Function) -> Function:
        def wrapper(self: Any, module: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
            if not makes_double(module, "example_value"):
                was_running, backend.is_running = getattr(backend, "is_running", False), True
                try:
                    return original(self, module, *args, **kwargs)
                except Exception as error:
                    if not isinstance(getattr(error, "inner_exception", None), _TracedDouble):
                        raise
                finally:
                    backend.is_running = was_running
            runtime.events.substitution("torch.compile of float64", "eager execution", "slower", "eager-float64").hit()
            return lambda *inputs: call_with_mode(module.forward, inputs, {})

        return wrapper

    def checking(original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            module = original(*args, **kwargs)
            if getattr(backend, "is_running", False) and makes_double(module, "val"):
                raise _TracedDouble
            return module

        return wrapper

    runtime.on_import(DYNAMO_GRAPHS, lambda _: wrap(runtime.ledger, *place("OutputGraph.call_user_compiler"), covering))
    runtime.on_import(AOT_GRAPHS, lambda _: wrap(runtime.ledger, *place("_create_graph"), checking))
