"""`if x.is_cuda: x = x.cpu()` passes an mps tensor on, and `.numpy()` then raises."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.checks import Kind, checks_in
from torchport.lint.guards import knows_mps, leaves
from torchport.lint.module import Module
from torchport.lint.nearby_tensor import tensor_of
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import destination, is_cpu, method
from torchport.lint.widen import widen


@rule("TP004", "is-cuda-before-cpu", ("is_cuda", 'cuda"', "cuda'"), ast.If | ast.IfExp | ast.Assert)
def check(module: Module, branch: Any, _config: object) -> Iterator[Site]:
    """Only CUDA tensors are copied to the CPU."""
    for truth in (True, False):
        for asked in checks_in(module, branch.test, truth):
            tensor = tensor_of(asked) if asked.kind in (Kind.TENSOR, Kind.NAME) else None
            if tensor is None or knows_mps(module, branch):
                continue
            on_cuda, elsewhere = _side(module, branch, truth), _side(module, branch, not truth)
            calls = [
                [node for part in side for node in module.walk(part) if method(node)] for side in (on_cuda, elsewhere)
            ]
            copied, exported = ([call for call in side if _is_of(module, call, tensor)] for side in calls)
            if any(_is_copy(module, call) for call in copied) or any(
                _is_bare_export(module, call) for call in exported
            ):
                message = "This takes every tensor that is not on CUDA to be on the CPU, but one on mps is not."
                yield Site(asked.node, f"{message} Call `.cpu()` on them all.", partial(_fix, asked, on_cuda))


def _side(module: Module, branch: Any, truth: bool) -> list[Any]:
    """What runs only if the test comes out as `truth`."""
    if isinstance(branch, ast.IfExp):
        return [branch.body if truth else branch.orelse]
    block, index = module.position(branch)
    rest = block[index + 1 :]
    if isinstance(branch, ast.Assert):
        return rest if truth else []
    own, other = (branch.body, branch.orelse) if truth else (branch.orelse, branch.body)
    return own + rest * leaves(other)


def _is_of(module: Module, call: ast.Call, tensor: ast.expr) -> bool:
    return bool(re.match(re.escape(module.code(tensor)) + r"\b", module.code(call)))


def _is_copy(module: Module, call: ast.Call) -> bool:
    """One that is sent straight back is a detour round a gap of CUDA's."""
    if re.search(r"\.cpu\(\)\..*\.to\([\w.]+\.device\)$", module.code(module.statement(call))):
        return False
    return method(call) == "cpu" or (method(call) == "to" and is_cpu(module, destination(module, call)))


def _is_bare_export(module: Module, call: ast.Call) -> bool:
    return method(call) == "numpy" and not call.keywords and "cpu" not in module.code(call)


def _fix(asked: Any, region: list[Any], rewrite: Rewrite) -> None:
    if any(re.search(r"(?i)(?<!is_)cuda", rewrite.module.code(part)) for part in region):
        raise CannotFix("the branch holds other code for CUDA")
    widen(rewrite, asked)
