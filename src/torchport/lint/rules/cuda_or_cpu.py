"""Choosing between CUDA and the CPU leaves every other GPU idle, without a word."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.checks import Kind
from torchport.lint.guards import Guard, guards_of, knows_mps, sets_cpu
from torchport.lint.in_tests import picks_a_variant_of_a_test
from torchport.lint.module import Module
from torchport.lint.off_mps import is_a_distributed_test
from torchport.lint.rule import Site, rule
from torchport.lint.rules import legacy_type, placement
from torchport.lint.values import cuda_name, is_cpu, targets

_A_TENSORS_TYPE = re.compile(r"(?!(self|args|opt|cfg|config)\.device)[\w.]+\.device\.type\b")


@rule("TP002", "cuda-or-cpu", ("cuda",), ast.Constant | ast.JoinedStr | ast.BinOp | ast.Call | ast.Attribute)
def check(module: Module, node: Any, _config: object) -> Iterator[Site]:
    """The device is chosen from CUDA and the CPU only."""
    is_device = cuda_name(node) and placement.use_of(module, node)
    if not (is_device or legacy_type.name_of(module, node)) or not (guards := guards_of(module, node)):
        return
    if is_a_distributed_test(module, node) or _has_a_twin_for_mps(module, node):
        return
    guard = guards[0]
    flags = (check.node for check in guard.checks if isinstance(check.node, ast.Name))
    if any(picks_a_variant_of_a_test(module, binding) for flag in flags for binding in module.definitions(flag)):
        return
    # A check for some CUDA library, say, shows that no other GPU would do.
    opaque = (module.code(check.node) for check in guard.checks if check.kind is Kind.OPAQUE)
    has_reason = guard.has(Kind.SPECIAL) or not all(
        re.search(r"(?i)(cuda|gpu)_(is_)?avail|ha(s|ve)_|\[.(use|with)_?(cuda|gpu).\]", c) for c in opaque
    )
    if not has_reason and _falls_back_to_cpu(module, node, guard) and not knows_mps(module, node):
        message = "This chooses CUDA or else the CPU, so a Mac's GPU is never used. Add a branch for mps."
        if _follows_a_tensor(module, guard):
            message = "This names the CPU for a tensor on mps, so devices will not match. Use the tensor's `device`."
        yield Site(node, message, is_the_check=True)


def _follows_a_tensor(module: Module, guard: Guard) -> bool:
    checks = (check for check in guard.checks if check.kind is not Kind.VARIABLE)
    return {
        check.kind is Kind.TENSOR or (check.kind is Kind.NAME and bool(_A_TENSORS_TYPE.match(module.code(check.node))))
        for check in checks
    } == {True}


def _has_a_twin_for_mps(module: Module, node: ast.AST) -> bool:
    """`get_cuda_device` beside `get_mps_device`."""
    name = getattr(module.scope(node), "name", "")
    return "cuda" in name and f"def {name.replace('cuda', 'mps')}(" in module.text


def _falls_back_to_cpu(module: Module, node: ast.expr, guard: Guard) -> bool:
    owner, statement = guard.owner, module.statement(node)
    if isinstance(owner, ast.IfExp):
        other = owner.orelse if owner.body in guard.region else owner.body
        is_cpu_type = module.dotted(other).count(".") == 1 and module.dotted(other).endswith("Tensor")
        return (is_cpu(module, other) or is_cpu_type) and not isinstance(module.parent(owner), ast.IfExp)
    if not isinstance(owner, ast.If) or statement not in guard.region:
        return False
    block, index = module.position(owner)
    if isinstance(module.parent(owner), ast.If) and block == [owner] and block is module.parent(owner).orelse:
        return False  # one link in a chain of several backends
    before, after = block[:index], block[index + 1 :]
    others = [other for other in (*owner.body, *owner.orelse, *before[-1:], *after[:1]) if other is not statement]
    for neighbour in others:
        module.own_nodes(neighbour)
    if isinstance(statement, ast.Return):
        return any(isinstance(other, ast.Return) and is_cpu(module, other.value) for other in others)
    return bool(targets(statement)) and sets_cpu(module, others, targets(statement))
