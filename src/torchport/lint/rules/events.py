"""CUDA's events and streams cannot be made without CUDA. There is no fix: on a CPU, no event can be timed."""

import ast
from collections.abc import Iterator

from torchport.lint.module import Module
from torchport.lint.rule import Site, rule

_PORTABLE = {
    "torch.cuda.Event": "torch.Event",
    "torch.cuda.Stream": "torch.Stream",
    "torch.cuda.current_stream": "torch.accelerator.current_stream",
    "torch.cuda.default_stream": "torch.accelerator.current_stream",
    "torch.cuda.set_stream": "torch.accelerator.set_stream",
}


@rule("TP009", "cuda-event", ("cuda.",), ast.Call)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """A CUDA event or stream."""
    if (name := module.callee(call)) in _PORTABLE:
        next_step = f"Check for CUDA first or, with torch 2.6 or later, use `{_PORTABLE[name]}()`."
        yield Site(call, f"`{name}()` fails without CUDA. {next_step}")
