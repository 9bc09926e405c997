"""The syntax of a question about CUDA, and of the branches that depend on it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_CUDA_DEVICE = re.compile(r"cuda(:\d*)?")
_PLACING_CALLS = ("cuda", "current_device", "device", "set_default_device", "set_default_tensor_type", "set_device")
_DEVICE_GUARD = "torch.cuda.device"  # Triton's launches are often inside one
Code = Sequence[ast.AST]


class Branch(NamedTuple):
    test: ast.expr
    if_true: Code
    if_false: Code
    after: Code = ()  # the rest of its block
    before: Code = ()


def branches_in(tree: ast.AST) -> Iterator[Branch]:
    for node in ast.walk(tree):
        if isinstance(node, ast.IfExp):
            yield Branch(node.test, [node.body], [node.orelse])
        fields = (getattr(node, field, None) for field in ("body", "orelse", "finalbody"))
        for block in (field for field in fields if isinstance(field, list)):
            for index, each in enumerate(block):
                if isinstance(each, ast.If):
                    returns = isinstance(each.body[-1], ast.Return | ast.Continue)
                    after = block[index + 1 :]
                    yield Branch(each.test, each.body, each.orelse or (after if returns else []), after, block[:index])


def names_a_device(code: Code, may_allocate: bool = False) -> bool:
    """Whether it puts something on CUDA by name. A comparison with "cuda" only asks.

    With `may_allocate`, a `device=` argument does not count: it makes room for a kernel's output beside its input.
    """
    nodes = [node for root in code for node in ast.walk(root)]
    harmless = (ast.Compare, ast.keyword) if may_allocate else ast.Compare
    ignored = {each for node in nodes if isinstance(node, harmless) for each in ast.walk(node)}
    return any(
        (isinstance(node, ast.Constant) and _CUDA_DEVICE.fullmatch(str(node.value)))
        or (
            isinstance(node, ast.Call) and last_name(node) in _PLACING_CALLS and ast.unparse(node.func) != _DEVICE_GUARD
        )
        or (isinstance(node, ast.Attribute) and node.attr.endswith("Tensor") and last_name(node.value) == "cuda")
        for node in nodes
        if node not in ignored
    )


def operands_of(test: ast.expr, sense: bool = True) -> Iterator[tuple[ast.expr, bool]]:
    """The parts of a condition, each with whether its being true favours the condition's being true."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from operands_of(test.operand, not sense)
    elif isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from operands_of(value, sense)
    elif isinstance(test, ast.Call) and last_name(test) in ("all", "any") and test.args:
        yield from operands_of(getattr(test.args[0], "elt", test.args[0]), sense)
    else:
        yield test, sense


def value_on_cuda(operand: ast.expr) -> bool | None:
    """Its value on CUDA, or None if it is no question about CUDA."""
    if isinstance(operand, ast.Compare):
        if any(isinstance(each, ast.Constant) and each.value == "cuda" for each in ast.walk(operand)):
            return not isinstance(operand.ops[0], ast.NotEq | ast.NotIn)
    elif (isinstance(operand, ast.Attribute) and operand.attr == "is_cuda") or is_about_the_machine(operand):
        return True
    return None


def is_about_the_machine(operand: ast.expr) -> bool:
    return isinstance(operand, ast.Call) and ast.unparse(operand.func).endswith("cuda.is_available")


def nodes_in(code: Code, context: type[ast.expr_context]) -> Iterator[ast.AST]:
    return (node for root in code for node in ast.walk(root) if isinstance(getattr(node, "ctx", None), context))


def last_name(node: ast.AST) -> str:
    """The last name of a variable, an attribute or the function that is called."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
