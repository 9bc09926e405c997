"""`if x.is_cuda: x = x.cpu()` passes an mps tensor on, and `.numpy()` then raises."""

import ast
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.checks import Kind
from torchport.lint.guards import guards_of, knows_mps
from torchport.lint.module import Module
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import destination, is_cpu, method
from torchport.lint.widen import tensor_of, widen


@rule("TP004", "is-cuda-before-cpu", ("is_cuda", 'cuda"', "cuda'"), ast.If | ast.IfExp)
def check(module: Module, branch: Any, _config: object) -> Iterator[Site]:
    """Only CUDA tensors are copied to the CPU."""
    for node in module.walk(branch):
        is_copy = method(node) == "cpu" or (method(node) == "to" and is_cpu(module, destination(module, node)))
        if not is_copy or not (guards := guards_of(module, node)) or guards[0].owner is not branch:
            continue
        for asked in guards[0].checks:
            tensor = tensor_of(asked) if asked.kind in (Kind.TENSOR, Kind.NAME) else None
            if tensor is not None and module.code(tensor) in module.code(node) and not knows_mps(module, branch):
                message = "Only CUDA tensors are copied to the CPU here, so an mps tensor stays behind. Call `.cpu()`"
                fix = partial(_fix, asked, guards[0].region)
                yield Site(asked.node, message + " on every tensor: it is free for one that is there already.", fix)
                return


def _fix(asked: Any, region: list[Any], rewrite: Rewrite) -> None:
    if any("cuda" in rewrite.module.code(part).lower() for part in region):
        raise CannotFix("the branch holds other code for CUDA")
    widen(rewrite, asked)
