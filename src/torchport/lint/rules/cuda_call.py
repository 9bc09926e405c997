"""The rest of `torch.cuda` that raises without CUDA. Silent functions such as `empty_cache` are no finding."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.checks import Kind, checks_in
from torchport.lint.module import Module
from torchport.lint.rewrite import Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.rules.synchronize import only_with_cuda
from torchport.lint.uses import use_of
from torchport.lint.values import argument

_RAISES = re.compile(
    r"torch\.cuda\.(set_device|current_device|device|init|get_device_(name|properties|capability)|mem_get_info"
    r"|(memory\.)?(reset_(peak_memory_stats|max_memory_\w+)|memory_summary|set_per_process_memory_fraction)"
    r"|get_rng_state|CUDAGraph|graph|graph_pool_handle|make_graphed_callables|ipc_collect|utilization|cudart"
    r"|nvtx\.\w+|profiler\.\w+)"
)


@rule("TP018", "cuda-only-call", ("cuda.",), ast.Call)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """Another `torch.cuda` function that raises without CUDA."""
    name = module.callee(call)
    if _RAISES.fullmatch(name) and not (name == "torch.cuda.current_device" and use_of(module, call)):
        fix = partial(_fix_set_device, call) if name == "torch.cuda.set_device" else None
        selects = name in ("torch.cuda.device", "torch.cuda.set_device")  # these do nothing with -1
        is_idle = selects and _is_minus_one_without_cuda(module, argument(call, 0, "device"))
        yield Site(call, f"`{name}()` fails without CUDA. Check for CUDA first.", fix, is_harmless=is_idle)


def _is_minus_one_without_cuda(module: Module, index: Any) -> bool:
    if index is None or _is_minus_one(module, index):
        return index is not None
    for binding in reversed(module.definitions(index)):
        if not isinstance(binding, ast.stmt) or binding.lineno >= index.lineno:
            return False
        value, owner = module.assigned(binding), module.parent(binding)
        if _always_precedes(module, binding, index):
            return _is_minus_one(module, value)
        if not (isinstance(owner, ast.If) and _always_precedes(module, owner, index)):
            return False
        module.own_nodes(owner)
        if _needs_cuda(module, owner.test, binding not in owner.body):  # the other branch does, so this one runs
            return _is_minus_one(module, value)
        if not _needs_cuda(module, owner.test, binding in owner.body):
            return False
    return False


def _always_precedes(module: Module, statement: ast.stmt, node: ast.AST) -> bool:
    block, position = module.position(statement)
    return any(child in block[position + 1 :] for child, _ in module.lineage(node))


def _is_minus_one(module: Module, value: Any) -> bool:
    """`-1`, or `0 if torch.cuda.is_available() else -1`."""
    if isinstance(value, ast.IfExp):
        sides = ((True, value.orelse), (False, value.body))
        return any(_needs_cuda(module, value.test, truth) and _is_minus_one(module, other) for truth, other in sides)
    return value is not None and module.code(value) == "-1"


def _needs_cuda(module: Module, test: ast.expr, truth: bool) -> bool:
    return any(check.kind is Kind.AVAILABLE for check in checks_in(module, test, truth))


def _fix_set_device(call: ast.Call, rewrite: Rewrite) -> None:
    rewrite.require_moving()  # otherwise the program would only stop later
    only_with_cuda(call, rewrite)
