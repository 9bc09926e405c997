"""What can be told about an expression without running it."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from typing import Any, NamedTuple

from torchport.lint.module import Module, last_name, path_of

LEGACY_TYPE = re.compile(r"torch\.(cuda|mps)\.(sparse\.)?(\w+)Tensor")
_FACTORY = re.compile(
    r"torch\.(tensor|as_tensor|from_numpy|zeros|ones|empty|full|eye|arange|linspace|logspace|rand|randn|randint"
    r"|randperm|\w*Tensor)"
)
_TENSOR_FUNCTION = re.compile(r"torch\.(\w+_like|cat|stack|where|matmul|autograd\.Variable|nn\.functional\.\w+)")
_MOVES = {"to", "cuda", "type", "type_as"}
_LEAVES_TORCH = {"numpy", "tolist", "item", "size", "dim", "numel"}


class CudaName(NamedTuple):
    """A string that names a CUDA device."""

    ordinal: int | ast.expr | None


def string(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def is_constant(node: ast.AST | None, *values: Any) -> bool:
    return isinstance(node, ast.Constant) and any(node.value is value for value in values)


def method(node: ast.AST | None) -> str:
    """`m` of `x.m(...)`."""
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else ""


def receiver(call: Any) -> Any:
    return call.func.value


def keyword(call: ast.Call, name: str) -> ast.keyword | None:
    return next((entry for entry in call.keywords if entry.arg == name), None)


def argument(call: ast.Call, position: int | None, name: str) -> ast.expr | None:
    if entry := keyword(call, name):
        return entry.value
    return call.args[position] if position is not None and position < len(call.args) else None


def unpacks(call: ast.Call) -> bool:
    return any(isinstance(arg, ast.Starred) for arg in call.args) or any(entry.arg is None for entry in call.keywords)


def cuda_name(node: ast.AST | None) -> CudaName | None:
    """Recognise "cuda", "cuda:0" and the four ways to format "cuda:" with a number."""
    if isinstance(node, ast.JoinedStr) and len(node.values) == 1:  # an f-string with nothing to format
        node = node.values[0]
    if (text := string(node)) is not None:
        match = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", text)
        return CudaName(int(match[1]) if match[1] else None) if match else None
    if isinstance(node, ast.JoinedStr) and len(node.values) == 2 and string(node.values[0]) == "cuda:":
        return CudaName(node.values[1].value)  # type: ignore[attr-defined]
    if isinstance(node, ast.BinOp) and string(node.left) in ("cuda:", "cuda:%d", "cuda:%i", "cuda:%s"):
        return CudaName(node.right)
    formatted = isinstance(node, ast.Call) and method(node) == "format" and len(node.args) == 1
    if formatted and string(receiver(node)) in ("cuda:{}", "cuda:{0}", "cuda:{:d}"):
        return CudaName(node.args[0])  # type: ignore[union-attr]
    return None


def unwrap_device(module: Module, node: Any) -> Any:
    """`x` of `torch.device(x)`."""
    return node.args[0] if module.callee(node) == "torch.device" and node.args else node


def is_cpu(module: Module, node: ast.AST | None) -> bool:
    return string(unwrap_device(module, node)) == "cpu"


def is_dtype(module: Module, node: ast.AST) -> bool:
    name = module.dotted(node)
    return "dtype" in last_name(node) or (name.startswith("torch.") and name.count(".") == 1)


def is_annotation(module: Module, node: ast.AST) -> bool:
    """Or part of an alias for one."""
    return any(
        child in (getattr(parent, "annotation", None), getattr(parent, "returns", None))
        or (isinstance(parent, ast.Subscript) and last_name(parent.value) in ("Union", "Optional"))
        for child, parent in module.lineage(node)
    )


def destination(module: Module, call: ast.Call) -> ast.expr | None:
    """The device argument of `x.to(...)` or of any call with `device=`."""
    if method(call) == "to" and call.args and not is_dtype(module, call.args[0]):
        return call.args[0]
    return argument(call, None, "device")


def is_tensor(module: Module, node: Any, depth: int = 4) -> bool:
    while method(node) and not module.callee(node) and method(node) not in _LEAVES_TORCH:
        node = receiver(node)
    name = module.callee(node)
    if _FACTORY.fullmatch(name) or _TENSOR_FUNCTION.fullmatch(name):
        return True
    if not (depth and isinstance(node, ast.Name)):
        return False
    bindings = module.definitions(node)
    if bindings and isinstance(bindings[0], ast.arg):
        return last_name(bindings[0].annotation).endswith("Tensor")
    return len(bindings) == 1 and is_tensor(module, module.assigned(bindings[0]), depth - 1)


def is_on_host(module: Module, node: Any, depth: int = 8) -> bool:
    """Whether the source shows that a tensor is on the CPU."""
    if not depth or node is None:
        return False
    if isinstance(node, ast.Call):
        if method(node) == "cpu":
            return True
        if (device := destination(module, node)) is not None:
            return is_cpu(module, device)
        if name := module.callee(node):
            if _FACTORY.fullmatch(name):
                return not unpacks(node) or all(entry.arg for entry in node.keywords)
            return name.startswith("torch.") and bool(node.args) and is_on_host(module, node.args[0], depth - 1)
        moved = method(node) in _MOVES - {"to"}
        return bool(method(node)) and not moved and is_on_host(module, receiver(node), depth - 1)
    if isinstance(node, ast.BinOp):
        return is_on_host(module, node.left, depth - 2) or is_on_host(module, node.right, depth - 2)
    if isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and node.attr in ("T", "mT", "data")):
        return is_on_host(module, node.value, depth - 1)
    return isinstance(node, ast.Name) and is_on_host(module, latest_value(module, node), depth - 1)


def latest_binding(module: Module, node: ast.Name) -> Any:
    """The nearest binding above a use. A function runs after the whole of the scope around it."""
    bindings = module.definitions(node)
    if not bindings or isinstance(bindings[0], ast.comprehension):
        return None
    if not isinstance(bindings[0], ast.arg) and module.scope(bindings[0]) is not module.scope(node):
        return bindings[-1]
    above = bisect_left(bindings, module.statement(node).lineno, key=lambda binding: binding.lineno)
    while above and _is_in_the_other_branch(module, bindings[above - 1], node):
        above -= 1
    return bindings[above - 1] if above else None


def _is_in_the_other_branch(module: Module, binding: Any, use: ast.Name) -> bool:
    """Outside a loop, what an `if` binds never reaches its `else`."""
    branch = module.parent(binding)
    if not (isinstance(branch, ast.If) and branch.orelse) or module.enclosing(branch, ast.For | ast.While):
        return False
    return binding.lineno < branch.orelse[0].lineno <= use.lineno <= (branch.end_lineno or 0)


def latest_value(module: Module, node: ast.Name) -> ast.expr | None:
    """The value of the nearest assignment above a use."""
    return module.assigned(latest_binding(module, node))


def targets(statement: ast.AST) -> list[str]:
    """The variables and attributes that a plain assignment sets."""
    if isinstance(statement, ast.Assign):
        return [path_of(target) for target in statement.targets]
    return [path_of(statement.target)] if isinstance(statement, ast.AnnAssign) else []


def option_name(call: ast.AST) -> str:
    """The attribute that an argparse `add_argument` call creates, else ""."""
    if not isinstance(call, ast.Call) or method(call) != "add_argument":
        return ""
    spellings = [text for text in map(string, call.args) if text]
    longest = next((text for text in spellings if text.startswith("--")), spellings[0] if spellings else "")
    return string(argument(call, None, "dest")) or longest.lstrip("-").replace("-", "_")
