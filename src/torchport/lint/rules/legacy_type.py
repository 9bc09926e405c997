"""`torch.cuda.FloatTensor` raises without CUDA, and `torch.mps.FloatTensor` does not exist."""

import ast
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.module import Module, path_of
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import LEGACY_TYPE, is_on_host, method, receiver, string, unpacks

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


def name_of(module: Module, node: ast.AST) -> str:
    name = string(node) or module.dotted(node)
    return name if LEGACY_TYPE.fullmatch(name) else ""


@rule("TP006", "legacy-tensor-type", ("cuda.", "mps."), ast.Attribute | ast.Name | ast.Constant)
def check(module: Module, node: Any, _config: object) -> Iterator[Site]:
    """A tensor type that names a device, such as `torch.cuda.FloatTensor`."""
    if (name := name_of(module, node)) and not _is_annotation(module, node):
        message = f"`{name}` ties a dtype to one device. Pass `dtype=` and `device=` instead."
        yield Site(node, message, partial(_fix, node, name))


def _is_annotation(module: Module, node: ast.AST) -> bool:
    return any(
        child in (getattr(parent, "annotation", None), getattr(parent, "returns", None))
        for child, parent in module.lineage(node)
    )


def _fix(node: ast.expr, name: str, rewrite: Rewrite) -> None:
    device, sparse, element = LEGACY_TYPE.fullmatch(name).groups()  # type: ignore[union-attr]
    call = rewrite.module.parent(node)
    if device != "cuda" or sparse or element not in _DTYPES or not isinstance(call, ast.Call):
        raise CannotFix("no dtype and device can stand in for this use of the type")
    dtype = f"{rewrite.torch}.{_DTYPES[element]}"
    if call.func is node and call.args and not call.keywords and not unpacks(call):
        rewrite.replace(node, f"{rewrite.torch}.{_factory(call.args)}")
        rewrite.append_argument(call, f"dtype={dtype}, device={rewrite.device()}")
    elif method(call) == "type" and call.args == [node] and not call.keywords:
        rewrite.replace(node, dtype)
        rewrite.surround(call, "", f".to({_destination(rewrite, receiver(call))})")
    else:
        raise CannotFix("no dtype and device can stand in for this use of the type")


def _factory(arguments: list[ast.expr]) -> str:
    first = arguments[0]
    is_shape = getattr(first, "attr", "") == "shape" or method(first) == "size"
    if len(arguments) > 1 or is_shape or (isinstance(first, ast.Constant) and type(first.value) is int):
        return "empty"
    if isinstance(first, ast.List | ast.ListComp):
        return "tensor"
    raise CannotFix("its argument may be a size, data or a tensor")


def _destination(rewrite: Rewrite, moved: ast.expr) -> str:
    if is_on_host(rewrite.module, moved):
        return rewrite.device()
    if not (name := path_of(moved)):
        raise CannotFix("`.type()` leaves a tensor on whichever GPU it is on")
    return f"{name}.device if getattr({name}, {rewrite.quoted('is_cuda')}, False) else {rewrite.device()}"
