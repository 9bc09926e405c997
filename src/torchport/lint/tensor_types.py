"""Rewriting the uses of a type such as `torch.cuda.FloatTensor`, also where a variable holds it."""

from __future__ import annotations

import ast
import re
from typing import Any

from torchport.lint.availability import asks_only_for_cuda
from torchport.lint.module import Module, last_name, path_of
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.values import is_on_host, latest_value, method, receiver, string, targets

_DTYPES = {
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
}
_TYPE = re.compile(r"torch\.(cuda\.)?([A-Za-z0-9]*)Tensor")
_SECOND_GPU = re.compile(r"cuda:[1-9{%]|\.cuda\((?!\)|0|non_b)")
_NO_FORM = "no dtype and device can stand in for this use of the type"


def fix_type(node: ast.expr, rewrite: Rewrite) -> None:
    module = rewrite.module
    element, is_cuda = _element(module, node)
    if not is_cuda or element not in _DTYPES:
        raise CannotFix(_NO_FORM)
    value = module.parent(node) if isinstance(module.parent(node), ast.IfExp) else node
    if len(names := targets(statement := module.parent(value))) == 1 and names[0]:
        _fix_alias(statement, element, rewrite)
    else:
        _fix_use(node, element, "", rewrite)


def _element(module: Module, node: Any) -> tuple[str, bool]:
    """ "Float" of a FloatTensor, and whether the type is CUDA's."""
    match = _TYPE.fullmatch(string(node) or module.dotted(node))
    return (match[2] or "Float", bool(match[1])) if match else ("", False)


def _fix_alias(statement: Any, element: str, rewrite: Rewrite) -> None:
    """The variable goes if the machine or a tensor decides its value. Otherwise it holds the device instead."""
    module, (path,) = rewrite.module, targets(statement)
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    bindings = module.definitions(target)
    if statement not in bindings or not isinstance(statement, ast.Assign) or _is_a_member(module, statement):
        raise CannotFix(_NO_FORM)
    if where := rewrite.surroundings.use_elsewhere(target):
        raise CannotFix(f"{where} may use `{path}` too")
    types = [side for binding in bindings for side in _sides(module.assigned(binding))]
    if any(_element(module, side)[0] != element for side in types):
        raise CannotFix(f"`{path}` holds other values too")
    if (device := _decided_device(module, statement)) is None:
        device = _hold_the_device(bindings, types, path, rewrite)
    elif not rewrite.remove(statement):
        raise CannotFix("it is not on a line of its own")
    for use in _uses(module, statement):
        try:
            _fix_use(use, element, device, rewrite.at(module.parent(use)))
        except CannotFix as reason:
            raise CannotFix(f"in `{ast.unparse(module.parent(use))[:60]}`, {reason}") from None


def _is_a_member(module: Module, statement: ast.stmt) -> bool:
    return isinstance(module.parent(statement), ast.ClassDef)


def _sides(value: Any) -> list[Any]:
    return [value.body, value.orelse] if isinstance(value, ast.IfExp) else [value]


def _uses(module: Module, statement: ast.Assign) -> list[Any]:
    (path,) = targets(statement)
    mentions = (node for node in module.nodes_with([path]) if path_of(node) == path)
    return [node for node in mentions if isinstance(node.ctx, ast.Load) and statement in module.definitions(node)]


def alias_uses(module: Module, node: ast.expr) -> list[Any]:
    """The reads of the variable that holds the type at `node`, if one does."""
    value = module.parent(node) if isinstance(module.parent(node), ast.IfExp) else node
    statement = module.parent(value)
    is_alias = isinstance(statement, ast.Assign) and len(names := targets(statement)) == 1 and names[0]
    return _uses(module, statement) if is_alias else []


def is_decided_alias(module: Module, statement: ast.stmt) -> bool:
    """Whether the fix removes the statement, and with it the check that it holds."""
    is_choice = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.IfExp)
    is_choice = is_choice and "Tensor" in module.code(statement)
    return is_choice and len(targets(statement)) == 1 and _decided_device(module, statement) is not None


def _decided_device(module: Module, statement: Any) -> str | None:
    """The device that the uses can name themselves; "" for the one that stands in for CUDA."""
    value, (block, _) = statement.value, module.position(statement)
    if (
        len(module.definitions(statement.targets[0])) != 1
        or statement is block[-1]
        or "#" in module.source.line(statement.lineno)
    ):
        return None
    if not isinstance(value, ast.IfExp):
        return ""
    uses = _uses(module, statement)
    if not _element(module, value.body)[1]:
        return None
    if asks_only_for_cuda(module, value.test):
        return ""
    tensor = value.test.value if isinstance(value.test, ast.Attribute) and value.test.attr == "is_cuda" else None
    if isinstance(tensor, ast.Name) and len(bindings := module.definitions(tensor)) == 1:
        return f"{tensor.id}.device" if all(module.bindings(tensor.id, use) == bindings for use in uses) else None
    return None


def _hold_the_device(bindings: list[Any], types: list[Any], path: str, rewrite: Rewrite) -> str:
    module, (owner, dot, name) = rewrite.module, path.rpartition(".")
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name if "tensor" in name.lower() else "tensor").lower()
    if module.mentions(device := f"{owner}{dot}{words}_device") or any(len(targets(b)) != 1 for b in bindings):
        raise CannotFix(f"`{device}` is taken")
    for binding in bindings:
        rewrite.replace(binding.targets[0], device)
    for node in types:
        rewrite.replace(node, rewrite.at(node).machine() if _element(module, node)[1] else rewrite.quoted("cpu"))
    return device


def _fix_use(node: ast.expr, element: str, device: str, rewrite: Rewrite) -> None:
    module, call = rewrite.module, rewrite.module.parent(node)
    if not isinstance(call, ast.Call) or call.keywords:
        raise CannotFix(_NO_FORM)
    dtype, at_call = f"{rewrite.torch}.{_DTYPES[element]}", rewrite.at(call)
    if call.func is node and call.args:
        inner: Any = call.args[0]
        if module.callee(inner) in ("numpy.ones", "numpy.zeros") and len(call.args) == 1 and _is_shape_only(inner):
            arguments = f"{module.code(inner.args[0])}, dtype={dtype}, device={device or at_call.device()}"
            rewrite.replace(call, f"{rewrite.torch}.{last_name(inner.func)}({arguments})")
        elif factory := _factory(module, call.args):
            factory = _filled(call, rewrite) if factory == "empty" else factory
            rewrite.replace(node, f"{rewrite.torch}.{factory}")
            rewrite.append_argument(call, f"dtype={dtype}, device={device or at_call.device()}")
        else:  # the CPU's type tells a size from data, as CUDA's did
            rewrite.replace(node, f"{rewrite.torch}.{element}Tensor")
            rewrite.surround(call, "", f".to({device or at_call.device()})")
    elif method(call) == "type" and call.args == [node]:
        rewrite.rename(call.func, "to")  # type: ignore[arg-type]
        if module.mentions(_SECOND_GPU) and not is_on_host(module, receiver(call)):
            raise CannotFix("`.type()` leaves a tensor on whichever GPU it is on")
        rewrite.replace(node, f"{device or at_call.device()}, {dtype}")
    else:
        raise CannotFix(_NO_FORM)


def _is_shape_only(call: Any) -> bool:
    return len(call.args) == 1 and not call.keywords and isinstance(call.args[0], ast.Tuple | ast.Attribute)


def _filled(call: ast.Call, rewrite: Rewrite) -> str:
    """`ones` in place of `empty(...).fill_(1)`, and `zeros` likewise."""
    module = rewrite.module
    filling = module.parent(module.parent(call))
    if method(filling) not in ("fill_", "zero_") or receiver(filling) is not call:
        return "empty"
    start, end = module.span(call)[1], module.span(filling)[1]
    if not (match := re.fullmatch(r"\.(?:zero_\(|fill_\(([01])(?:\.0?)?)\)", module.text[start:end])):
        return "empty"
    rewrite.replace_span(start, end, "")
    return "ones" if match[1] == "1" else "zeros"


def _factory(module: Module, arguments: list[ast.expr]) -> str:
    """The function that takes these arguments; "" if they are a size or data, but it does not show which."""
    if len(arguments) > 1 or isinstance(arguments[0], ast.Starred):
        return "empty"
    value: Any = arguments[0]
    for _ in range(4):
        if isinstance(value, ast.Name):
            value = latest_value(module, value)
        elif isinstance(value, ast.BinOp):
            value = value.right if isinstance(value.left, ast.Constant) else value.left
    measured = value.value if isinstance(value, ast.Subscript) else value
    if last_name(measured) == "shape" or method(measured) == "size" or last_name(getattr(value, "func", None)) == "len":
        return "" if module.callee(value).startswith("numpy.") else "empty"
    if isinstance(value, ast.Constant) and type(value.value) is int:
        return "empty"
    if isinstance(value, ast.List | ast.ListComp):
        return "tensor"
    if (name := module.callee(value)).startswith("numpy."):
        may_be_a_number = name.endswith(("prod", "sum", "max", "min")) or (
            "randint" in name and len(value.args) + len(value.keywords) < 3
        )
        return "" if may_be_a_number else "tensor"
    if method(value) in ("tolist", "numpy") or re.search(r"(?i)size|dim$|^n(um)?_", last_name(arguments[0])):
        return ""
    raise CannotFix("its argument may be a size, data or a tensor")
