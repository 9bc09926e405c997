"""Reporting draws inside `torch.compile`. On CUDA, Inductor's kernels have a generator and a layout of their own."""

from __future__ import annotations

import functools
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import place
from torchport.core.runtime import Runtime
from torchport.ops.random.source import DIVERGED, Source


def install(runtime: Runtime, source: Source) -> None:
    def watching(compile_graph: Function) -> Function:
        return lambda *args, **kwargs: _watched(source, compile_graph(*args, **kwargs))

    wrap(runtime.ledger, *place("_TorchCompileInductorWrapper.__call__"), watching)


def _watched(source: Source, compiled: Function) -> Function:
    @functools.wraps(compiled)
    def run(*args: Any, **kwargs: Any) -> Any:
        before = source.streams.default.get_offset()
        result = compiled(*args, **kwargs)
        if source.streams.default.get_offset() != before:
            source.unmatched("a draw inside torch.compile", DIVERGED)
        return result

    return run
