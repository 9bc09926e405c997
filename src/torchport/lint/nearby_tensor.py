"""The parameter whose device a new tensor must share, because the two are computed with together."""

from __future__ import annotations

import ast
import re
from typing import Any

from torchport.lint.checks import Check, Kind
from torchport.lint.module import Function, Module, last_name, parameters, path_of
from torchport.lint.values import is_tensor, method, receiver, targets

_NEW_TENSOR = re.compile(
    r"torch\.(zeros|ones|empty|full|eye|arange|linspace|logspace|rand|randn|randint|randperm|normal|tensor|\w+_like"
    r"|(cuda\.)?\w*Tensor)"
)
_CHANGES_DEVICE = {"cuda", "to", "cpu", "numpy", "type", "type_as", "pin_memory", "tolist"}
_NOT_THE_DATA = {"shape", "size", "dim", "ndim", "numel", "item", "dtype", "device", "copy_", "expand_as", "view_as"}
_OF_TENSORS_ONLY = {"device", "dim", "view", "unsqueeze", "permute", "contiguous", "is_cuda", "float", "shape", "size"}


def tensor_of(check: Check) -> ast.expr | None:
    """`x` of `x.is_cuda` or of `x.device.type == "cuda"`."""
    if check.kind is Kind.TENSOR:
        return check.node.value
    left = check.node.left
    is_type = isinstance(left, ast.Attribute) and left.attr == "type"
    return left.value.value if is_type and getattr(left.value, "attr", "") == "device" else None


def _placing_call(module: Module, node: Any) -> Any:
    return node if isinstance(node, ast.Call) else module.enclosing(node, ast.Call)


def is_fresh(module: Module, node: Any) -> bool:
    """Whether the call at `node` places a tensor that it has just made."""
    value = _placing_call(module, node)
    while value is not None and not _NEW_TENSOR.fullmatch(name := module.callee(value)):
        if name.startswith("torch.") and value.args:
            value = value.args[0]
        else:
            value = receiver(value) if method(value) and not name else None
    return value is not None


def tensor_beside(module: Module, node: Any) -> str:
    function, placed = module.scope(node), _placing_call(module, node)
    if not isinstance(function, Function) or placed is None or module.enclosing(node, ast.Lambda):
        return ""
    names = [name for name in module.walk(function) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Load)]
    candidates = [parameter for parameter, default in parameters(function) if default is None]
    candidates = [parameter for parameter in candidates if parameter.arg not in ("self", "cls", "ctx")]
    for parameter in candidates:
        is_input = function.name == "forward" and parameter is candidates[0]
        uses = [name for name in names if name.id == parameter.arg]
        if not _is_a_tensor_that_stays(module, parameter, uses, node, is_input=is_input):
            continue
        tops = {_computation(module, placed, is_input)}
        for top in list(tops):
            if len(variables := targets(module.parent(top))) == 1:
                later = (name for name in names if name.id == variables[0] and name.lineno > top.end_lineno)
                tops.update(_computation(module, name, is_input) for name in later)
        outside = [use for use in uses if all(child is not placed for child, _ in module.lineage(use))]
        if any(_computation(module, use, is_input) in tops for use in outside):
            return parameter.arg
        if is_input and is_fresh(module, node) and any(_feeds_a_layer(module, use) for use in uses):
            return parameter.arg
    return ""


def _is_a_tensor_that_stays(module: Module, parameter: ast.arg, uses: list[Any], node: Any, *, is_input: bool) -> bool:
    first, *later = module.bindings(parameter.arg, node)
    if first is not parameter:
        return False
    for binding in (binding for binding in later if binding.lineno <= node.lineno):
        value = module.assigned(binding)
        if not (isinstance(value, ast.BinOp) or _is_a_layer(value) or (value and is_tensor(module, value))):
            return False
    attributes = set()
    for use in uses:
        for child, parent in module.lineage(use):
            if child is not getattr(parent, "value", getattr(parent, "func", None)) or isinstance(parent, ast.stmt):
                break
            if last_name(parent) in _CHANGES_DEVICE:
                return False
            if last_name(parent) in _NOT_THE_DATA:
                break
        user = module.parent(use)
        attributes.add("device" if module.callee(user).endswith("_like") else last_name(user))
    if last_name(parameter.annotation).endswith("Tensor") or attributes & _OF_TENSORS_ONLY:
        return True
    return (
        is_input
        and not any(isinstance(module.parent(use), ast.Subscript | ast.Starred) for use in uses)
        and any(
            isinstance(module.parent(use), ast.BinOp) or module.callee(module.parent(use)).startswith("torch.")
            for use in uses
        )
    )


def _is_a_layer(node: Any) -> bool:
    return isinstance(node, ast.Call) and path_of(node.func).startswith("self.")


def _feeds_a_layer(module: Module, use: ast.Name) -> bool:
    """`self.layer(x)`, unless that is a method of the class, which may move `x` itself."""
    call = module.parent(use)
    return _is_a_layer(call) and call.args[:1] == [use] and not module.mentions(f"def {last_name(call.func)}(")


def _computation(module: Module, node: Any, through_layers: bool) -> Any:
    """The largest expression around `node` whose tensors must all be on one device."""
    for child, parent in module.lineage(node):
        if isinstance(parent, ast.Attribute):
            joins = parent.attr not in _NOT_THE_DATA | _CHANGES_DEVICE
        elif isinstance(parent, ast.Subscript):
            joins = child is parent.value  # an index may be on the CPU
        elif isinstance(parent, ast.Call):
            name = module.callee(parent)
            is_op = name.startswith("torch.") and not (_NEW_TENSOR.fullmatch(name) or ".utils." in name)
            is_method = not name and method(parent).startswith(("masked_", "mm", "matmul", "add", "mul", "gather"))
            joins = child is parent.func or is_op or is_method or (through_layers and _is_a_layer(parent))
        elif isinstance(parent, ast.Tuple | ast.List):
            joins = isinstance(module.parent(parent), ast.Call)
        else:
            joins = isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Compare)
        if not joins:
            return child
    return node
