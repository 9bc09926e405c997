"""TorchScript: its interpreter is C++, so each compiled graph is edited before it first runs."""

from __future__ import annotations

import io
import os
from typing import Any

import torch

from torchport.compat.patching import Function, replace, wrap
from torchport.compat.private_attributes import compiled_part
from torchport.compat.private_names import ScriptModule, _get_method, _method_names, current, place
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    def adapt(graph: Any) -> None:
        from torchport.redirect.compilers.script_graphs import adapt_graph

        adapt_graph(redirect, graph)

    def adapt_module(module: Any) -> Any:
        compiled = compiled_part(module)
        for name in _method_names(compiled):
            adapt(_get_method(compiled, name).graph)
        return module

    def compiling_function(compile_function: Function) -> Function:
        def compile_and_adapt(*args: Any) -> Any:
            function = compile_function(*args)
            adapt(function.graph)
            return function

        return compile_and_adapt

    def loading(load: Function) -> Function:
        def load_and_adapt(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
            from torchport.redirect.compilers.script_archives import for_this_machine

            if isinstance(f, str | os.PathLike) and not os.path.isfile(f):
                return load(f, map_location, *args, **kwargs)  # torch names the mistake
            real = redirect.names[map_location]
            with redirect.locations.acting_on(redirect.names.gpu_named(map_location)):
                loaded = load(for_this_machine(redirect, f), map_location if real is None else real, *args, **kwargs)
            for module in loaded.modules():
                adapt_module(module)
            return loaded if redirect.several is None or real is None else loaded.to(map_location)

        return load_and_adapt

    def saving_to_buffer(save_to_buffer: Function) -> Function:
        def save_portably(self: Any, *args: Any, **kwargs: Any) -> bytes:
            from torchport.redirect.compilers.script_archives import for_any_machine

            return for_any_machine(redirect, io.BytesIO(save_to_buffer(self, *args, **kwargs)))

        return save_portably

    def save(self: Any, f: Any, **kwargs: Any) -> None:
        from torchport.core.files import write_atomically

        write_atomically(f, self.save_to_buffer(**kwargs))

    ledger = redirect.ledger
    if redirect.backend.is_host and redirect.locations.tracker is not None:
        for script in (torch.ScriptFunction, torch.ScriptMethod):
            wrap(ledger, script, "__call__", redirect.locations.tracker.running_script)
    place("_get_builtin_table")  # without it, scripted code cannot call a wrapped function
    wrap(ledger, *place("_jit_script_compile"), compiling_function)
    wrap(ledger, *place("create_script_module_impl"), lambda create: lambda *args: adapt_module(create(*args)))
    wrap(ledger, *place("_serialization.load"), loading)
    if "load" in vars(torch.jit):  # up to torch 2.15
        ledger.set(torch.jit, "load", current("_serialization.load"))
    for owner in (ScriptModule, torch.jit.ScriptFunction):
        wrap(ledger, owner, "save_to_buffer", saving_to_buffer)
        replace(
            redirect.ledger,
            [owner],
            save=lambda self, f, _extra_files=None: save(self, f, _extra_files=_extra_files or {}),
        )
