"""torch.compile for mps. Inductor writes its Metal, which is checked and dropped. The numbers come from the graph."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from torchport.compat.eager_backward import compiling_backward_at_once
from torchport.compat.private_names import _C, _TorchCompileInductorWrapper, current, tree_leaves
from torchport.core.ledger import Ledger
from torchport.sim.machine import Machine
from torchport.sim.metal_limits import MOST_BUFFERS, Library

_COMPILE_SHADER = "_mps_compileShader"
_PACKS_BUFFERS = (2, 16)  # from this release Inductor passes a kernel's excess buffers in one structure
# Code from a cache would run, and there is nothing to run it. So nothing may be saved there either.
_NO_GRAPH_CACHE = {"fx_graph_cache": False, "fx_graph_remote_cache": False}
_NO_AUTOGRAD_CACHE = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}


def install(machine: Machine) -> None:
    inductor, refuse_shader = _TorchCompileInductorWrapper.__call__, getattr(_C, _COMPILE_SHADER)

    def __call__(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        values = tree_leaves([inputs, [node.meta.get("example_value") for node in graph.graph.nodes]])
        if not any(isinstance(value, torch.Tensor) and value.is_mps for value in values):
            return inductor(self, graph, inputs, **options)
        failure = None
        if "metal-compiler" in machine.profile.hazards:
            failure = _generate(machine, graph, inputs, {**self.config, **(options.get("config_patches") or {})})

        def compile_backward(backward: Any, example_inputs: Any) -> Any:
            if failure is not None:  # torch calls this when a Mac would build the backward pass
                raise failure
            return current("boxed_nop")(backward, example_inputs)

        return current("lookup_backend")("aot_eager")(graph, inputs, bw_compiler=compile_backward)

    def compile_shader(source: str) -> Any:
        if "metal-compiler" in machine.profile.hazards:
            Library(source)  # the program's own shader gets Metal's error, if it has earned one
        return refuse_shader(source)

    _TorchCompileInductorWrapper.__call__ = __call__
    setattr(_C, _COMPILE_SHADER, compile_shader)


def _generate(machine: Machine, graph: Any, inputs: Any, config: dict[str, Any]) -> Exception | None:
    """Raise what building the forward pass raises, and return what building the backward pass raises."""
    in_backward = False

    def compile_one(*args: Any, **kwargs: Any) -> Any:
        nonlocal in_backward
        in_backward = kwargs.get("is_backward", False)
        return current("compile_fx_inner")(*args, **kwargs)

    most_buffers = None if machine.profile.torch >= _PACKS_BUFFERS else MOST_BUFFERS
    with contextlib.ExitStack() as stack:
        stack.callback((ledger := Ledger()).undo)
        ledger.set(_C, _COMPILE_SHADER, lambda source: Library(source, most_buffers))
        stack.enter_context(current("config.patch")(_NO_AUTOGRAD_CACHE))
        stack.enter_context(compiling_backward_at_once())
        try:
            current("compile_fx")(graph, inputs, compile_one, {**config, **_NO_GRAPH_CACHE})
        except Exception as error:
            if not in_backward:
                raise
            return error
    return None
