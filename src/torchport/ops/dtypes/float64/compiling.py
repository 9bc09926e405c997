"""Doubles in a graph that torch.compile has captured."""

from __future__ import annotations

from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_modules import DYNAMO_GRAPHS
from torchport.compat.private_names import place, tree_leaves
from torchport.core.runtime import Runtime
from torchport.ops.dtypes.float64.doubles import SINGLE_OF


def cover_compiler(runtime: Runtime, call_with_mode: Function) -> None:
    """No backend can generate doubles for the device, so a captured graph that makes one runs op by op."""

    def is_double(value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.dtype in SINGLE_OF and value.device.type == runtime.device.type

    def covering(original: Function) -> Function:
        def wrapper(self: Any, module: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
            values = [node.meta.get("example_value") for node in module.graph.nodes]
            if not any(map(is_double, tree_leaves(values))):
                return original(self, module, *args, **kwargs)
            runtime.events.substitution("torch.compile of float64", "eager execution", "slower", "eager-float64").hit()
            return lambda *inputs: call_with_mode(module.forward, inputs, {})

        return wrapper

    runtime.on_import(DYNAMO_GRAPHS, lambda _: wrap(runtime.ledger, *place("OutputGraph.call_user_compiler"), covering))
