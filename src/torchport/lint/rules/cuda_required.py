"""`assert torch.cuda.is_available()` at the top of a program stops it on every other machine."""

import ast
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.checks import Check
from torchport.lint.guards import exit_checks, stops_the_program
from torchport.lint.module import Module
from torchport.lint.rewrite import Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.widen import widen


@rule("TP017", "cuda-required", ("cuda.",), ast.Assert | ast.If)
def check(module: Module, statement: Any, _config: object) -> Iterator[Site]:
    """The program refuses to start without CUDA."""
    if stops_the_program(module, statement):
        message = "This stops the program on any GPU but NVIDIA's. Accept `torch.backends.mps.is_available()` too."
        yield Site(statement, message, partial(_fix, exit_checks(module, statement)))


def _fix(checks: list[Check], rewrite: Rewrite) -> None:
    for asked in checks:
        widen(rewrite, asked)
