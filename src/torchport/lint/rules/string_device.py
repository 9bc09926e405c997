"""A string has no `.type`, and no `torch.device` equals one."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.module import Module, last_name, parameters, path_of
from torchport.lint.rewrite import Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import cuda_name, is_tensor, string

_DEVICE_STRING = re.compile(r"(cpu|cuda|mps|xpu|meta)(:[0-9]+)?")
_TENSOR_NAME = re.compile(r"[a-z]|\w*(tensor|input|output|weight|param|logit|hidden_state|mask|label)s?(_ids)?")


@rule("TP005", "string-as-device", ("cuda", "mps", 'cpu"', "cpu'", ".type"), ast.Attribute | ast.Compare | ast.Assign)
def check(module: Module, node: Any, _config: object) -> Iterator[Site]:
    """A string is used where only a `torch.device` works."""
    if isinstance(node, ast.Attribute):
        if node.attr == "type" and isinstance(node.ctx, ast.Load) and _holds_a_string(module, node.value):
            message = f"`{path_of(node.value)}` is a string here, which has no `.type`. Wrap it in `torch.device()`."
            yield Site(node, message, partial(_wrap, node.value))
    elif isinstance(node, ast.Compare):
        sides = node.left, node.comparators[0]
        if isinstance(node.ops[0], ast.Eq | ast.NotEq) and any(
            _is_device_string(one) and _is_device_object(module, other) for one, other in (sides, sides[::-1])
        ):
            yield Site(node, "A `torch.device` never equals a string. Compare its `.type`.")
    elif _is_device_string(node.value) and any(_is_pipeline_device(module, target) for target in node.targets):
        message = "A pipeline's `device` must be a `torch.device`, and setting it does not move the model."
        yield Site(node, f"{message} Pass `device=` to `pipeline()`.")


def _is_device_string(node: ast.AST | None) -> bool:
    if isinstance(node, ast.IfExp):
        return _is_device_string(node.body) or _is_device_string(node.orelse)
    return bool(_DEVICE_STRING.fullmatch(string(node) or "") or cuda_name(node))


def _holds_a_string(module: Module, node: ast.expr) -> bool:
    if "dev" not in last_name(node).lower() or not (bindings := module.definitions(node)):
        return False
    if len(bindings) == 1 and isinstance(parameter := bindings[0], ast.arg):
        function = module.parent(module.parent(parameter))
        is_told_apart = re.search(rf"(isinstance|hasattr|type)\({parameter.arg}\b", module.code(function))
        return _is_device_string(dict(parameters(function)).get(parameter)) and not is_told_apart
    return all(_is_device_string(module.assigned(binding)) for binding in bindings)


def _is_device_object(module: Module, node: ast.expr) -> bool:
    if path_of(node) and all(module.callee(value) == "torch.device" for value in module.values(node)):
        return True
    if not isinstance(node, ast.Attribute) or node.attr != "device":
        return False
    return is_tensor(module, node.value) or bool(_TENSOR_NAME.fullmatch(last_name(node.value)))


def _is_pipeline_device(module: Module, target: ast.expr) -> bool:
    if not isinstance(target, ast.Attribute) or target.attr != "device":
        return False
    return any(re.fullmatch(r"transformers\..*[pP]ipeline", module.callee(v)) for v in module.values(target.value))


def _wrap(node: ast.expr, rewrite: Rewrite) -> None:
    rewrite.surround(node, f"{rewrite.torch}.device(", ")")
