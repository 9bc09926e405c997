"""torch.compile: covering its tracer once it is imported, and running the graphs that Inductor cannot build."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import wrap
from torchport.compat.private_modules import DYNAMO
from torchport.compat.private_names import (
    place,
)
from torchport.redirect.context import Redirect

Function = Callable[..., Any]


def install(redirect: Redirect) -> None:
    redirect.runtime.on_import(DYNAMO, lambda module: _cover_tracing(redirect))
    if redirect.real == "mps":
        wrap(
            redirect.ledger,
            *place("_TorchCompileInductorWrapper.__call__"),
            lambda compile: _or_eager(redirect, compile),
        )


def _cover_tracing(redirect: Redirect) -> None:
    """Optimizers import the compiler too, so its loss must not stop a program. Nothing is compiled instead."""
    with redirect.runtime.feature("torch.compile"):
        from torchport.redirect.compilers.tracing import Tracing

        Tracing(redirect).install()
        return
    with redirect.runtime.feature("running compiled functions eagerly", required=True):
        stance = torch.compiler.set_stance("force_eager")
        redirect.ledger.defer(lambda: stance.__exit__(None, None, None))


def _or_eager(redirect: Redirect, compile_graph: Function) -> Function:
    """Inductor's Metal backend is a prototype. A graph that it cannot build runs op by op."""

    def compile_or_interpret(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        try:
            return compile_graph(self, graph, inputs, **options)
        except Exception as error:
            if type(error).__name__ not in ("InductorError", "LoweringException", "SyntaxError"):
                raise
            redirect.note("torch.compile with Inductor", "the traced graph, op by op", "slower")
            return graph.forward

    return compile_or_interpret
