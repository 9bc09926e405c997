"""torch.compile: covering its tracer once it is imported, and running the graphs that Inductor cannot build."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

import torch

from torchport.compat.eager_backward import compiling_backward_at_once
from torchport.compat.patching import Function, wrap
from torchport.compat.private_modules import DYNAMO
from torchport.compat.private_names import current, place
from torchport.redirect.context import Redirect

_GENERATED_KERNEL = re.compile(r"kernel void (generated_kernel\w*)\(")


def install(redirect: Redirect) -> None:
    redirect.runtime.on_import(DYNAMO, lambda module: _cover_tracing(redirect))
    if not redirect.backend.has_complete_inductor:
        wrap(redirect.ledger, *place("_TorchCompileInductorWrapper.__call__"), functools.partial(_or_eager, redirect))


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
    """Inductor's Metal backend is a prototype. A graph that it cannot build runs op by op, in both directions.

    A backward pass cannot fall back alone: it may have to repeat random numbers that only the generated code knows.
    """

    def compile_or_interpret(self: object, graph: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
        try:
            with compiling_backward_at_once(), _building_pipelines_at_once():
                return compile_graph(self, graph, inputs, **options)
        except Exception as error:
            # Metal's compiler rejects a shader with a SyntaxError.
            if not isinstance(error, (current("InductorError"), current("LoweringException"), SyntaxError)):
                raise
            redirect.events.substitution(
                "torch.compile with Inductor", "the traced graph, op by op", "slower", "inductor-fallback"
            ).hit()
            return graph.forward

    return compile_or_interpret


@contextlib.contextmanager
def _building_pipelines_at_once() -> Iterator[None]:
    """Metal checks some limits only as a kernel is looked up, which torch 2.9's code leaves to the first call."""
    compile_shader = torch.mps.compile_shader

    def build(source: str) -> Any:
        try:
            library = compile_shader(source)
            for kernel in _GENERATED_KERNEL.findall(source):
                getattr(library, kernel)
        except RuntimeError as error:  # Inductor does not wrap it when the code comes from its cache
            raise SyntaxError(str(error)) from error
        return library

    torch.mps.compile_shader = build
    try:
        yield
    finally:
        torch.mps.compile_shader = compile_shader
