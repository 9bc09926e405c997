"""A device that the code already has at hand: a variable, `self.device` or `args.device`, or a tensor's."""

from __future__ import annotations

import ast
import re
from typing import Any, NamedTuple

from torchport.lint.checks import Kind
from torchport.lint.guards import guards_of
from torchport.lint.layout import can_see
from torchport.lint.module import Function, Module, last_line, last_name, parameters, path_of
from torchport.lint.nearby_tensor import is_fresh, tensor_beside, tensor_of
from torchport.lint.spelling import HELPER_NAME
from torchport.lint.values import argument, cuda_name, is_constant, is_cpu, method, option_name, string, targets

_VARIABLES = ("device", "DEVICE", "dev")
_OPTIONS = re.compile(r"(self\.)?(args|opts?|options|cfg|config|FLAGS)")
_MAX_STEPS = 4  # from a variable to its value


class Nearby(NamedTuple):
    code: str
    is_object: bool  # surely a torch.device, and not a name or an index
    is_name: bool = False  # surely a string


def nearby_device(module: Module, node: Any) -> Nearby | None:
    """Where the code means `node` to go, if that shows. On CUDA, it must be a GPU."""
    for check in (check for guard in guards_of(module, node) for check in guard.checks[:1]):
        if check.kind in (Kind.TENSOR, Kind.NAME) and path_of(tensor := tensor_of(check)):
            return Nearby(f"{path_of(tensor)}.device", True)
        if check.kind is Kind.NAME and (path := path_of(check.node.left)).endswith("device.type"):
            return Nearby(path.removesuffix(".type"), True)
    if name := tensor_beside(module, node):
        return Nearby(f"{name}.device", True)
    local, inherited = _variable(module, node, is_local=True), _variable(module, node, is_local=False)
    return local or _attribute(module, node) or inherited or _option(module, node)


def _variable(module: Module, node: Any, *, is_local: bool) -> Nearby | None:
    for name in _VARIABLES:
        bindings = module.bindings(name, node)
        if not bindings or isinstance(bindings[0], ast.comprehension):
            continue
        is_own = isinstance(bindings[0], ast.arg) or module.scope(bindings[0]) is module.scope(node)
        if is_own == is_local and (name != "dev" or "cuda" in module.code(bindings[0])):
            return _if_usable(module, name, bindings, node)
    return None


def _attribute(module: Module, node: Any) -> Nearby | None:
    function = module.scope(node)
    owner = module.parent(function)
    if not isinstance(owner, ast.ClassDef) or [first.arg for first, _ in parameters(function)[:1]] != ["self"]:
        return None
    stores = [s for s in module.statements_with(["self.device"]) if module.enclosing(s, ast.ClassDef) is owner]
    bindings = sorted((store for store in stores if "self.device" in targets(store)), key=module.span)
    if not bindings:
        # A property, or a base class's, says where the parameters are. Moving those there would move nothing.
        is_read = any(path_of(part) == "self.device" for store in stores for part in module.own_nodes(store))
        return (
            Nearby("self.device", False) if is_read and function.name != "__init__" and is_fresh(module, node) else None
        )
    constructor = module.scope(bindings[0])
    if getattr(constructor, "name", "") != "__init__":
        return None
    if function is constructor:
        return _if_usable(module, "self.device", bindings, node)
    calls = (call for call in module.walk(constructor) if method(call) == function.name)
    if any(call.lineno < bindings[0].lineno for call in calls) or not _is_certain(module, bindings, constructor.body):
        return None
    return _by_values(module, "self.device", bindings, node)


def _option(module: Module, node: Any) -> Nearby | None:
    declared = [call for call in module.nodes_with(["--device"]) if option_name(call) == "device"]
    for call in declared:
        default = argument(call, None, "default")
        if default is None or is_constant(default, None) or is_cpu(module, default) or not _may_be_a_name(default):
            return None
    mentions = [part for part in module.nodes_with([".device"]) if last_name(part) == "device"]
    own = [part for part in mentions if module.scope(part) is module.scope(node) and isinstance(part, ast.Attribute)]
    for path in dict.fromkeys([*(path_of(part.value) for part in own), *["args"] * bool(declared)]):
        bindings = module.bindings(path.partition(".")[0], node)
        if not _OPTIONS.fullmatch(path) or not _is_bound_before(module, bindings, node):
            continue
        uses = [part for part in mentions if path_of(part) == f"{path}.device"]
        stores = [module.statement(part) for part in uses if isinstance(part.ctx, ast.Store)]
        if any(module.scope(store) is module.scope(node) and last_line(store) >= node.lineno for store in stores):
            return None
        if uses or isinstance(bindings[0], ast.arg) or "parse_" in module.code(bindings[0]):
            return Nearby(f"{path}.device", False)
    return None


def _may_be_a_name(value: ast.expr) -> bool:
    """Not an index such as -1, or a word of the program's own such as "auto"."""
    return bool(cuda_name(value)) or not isinstance(value, ast.Constant | ast.UnaryOp | ast.List)


def _if_usable(module: Module, code: str, bindings: list[Any], node: Any) -> Nearby | None:
    return _by_values(module, code, bindings, node) if _is_bound_before(module, bindings, node) else None


def _is_bound_before(module: Module, bindings: list[Any], node: Any) -> bool:
    if bindings and isinstance(bindings[0], ast.arg):
        return True
    statement = module.statement(node)
    earlier = [b for b in bindings if isinstance(b, ast.stmt) and last_line(b) < statement.lineno]
    earlier = [binding for binding in earlier if can_see(module, node, binding)]
    for child, _ in module.lineage(node):
        if isinstance(child, ast.stmt):
            block, index = module.position(child)
            if _is_certain(module, earlier, block[:index]):
                return True
    return module.scope(node) is not module.tree and _is_set_before_any_call(module, bindings, node)


def _is_set_before_any_call(module: Module, bindings: list[Any], node: Any) -> bool:
    """A global that is set below the file's functions, but before it uses one."""
    defined = set()
    for statement in module.tree.body if bindings and module.scope(bindings[0]) is module.tree else ():
        if isinstance(statement, Function | ast.ClassDef):
            defined.add(statement.name)
        elif any(path_of(part) in defined for part in ast.walk(statement)):
            return False
        elif _is_certain(module, bindings, [statement]):
            return not module.source.place(node.lineno).cell  # a notebook's cells run in any order
    return False


def nearby_device_type(module: Module, node: Any) -> str:
    """The variable that a program's other autocasts are given."""
    return "device_type" if _is_bound_before(module, module.bindings("device_type", node), node) else ""


def _is_certain(module: Module, bindings: list[Any], block: list[Any]) -> bool:
    """Whether every way through `block` runs one of the bindings."""
    return any(
        statement in bindings
        or (
            isinstance(statement, ast.If)
            and all(_is_certain(module, bindings, side) for side in (statement.body, statement.orelse))
        )
        for statement in block
    )


def _by_values(module: Module, code: str, bindings: list[Any], node: Any) -> Nearby | None:
    if not _may_be_a_gpu(module, bindings, node, _MAX_STEPS):
        return None
    values = list(map(module.assigned, bindings))
    return Nearby(code, all(_is_object(module, value) for value in values), all(map(_is_name, values)))


def _may_be_a_gpu(module: Module, bindings: list[Any], node: Any, steps: int) -> bool:
    """Not if the name can be None, or is the CPU or a second GPU unless the user says otherwise."""
    values = []
    for binding in bindings:
        if not isinstance(binding, ast.arg):
            if module.scope(binding) is not module.scope(node) or binding.lineno < node.lineno:
                values.append(module.assigned(binding))
        elif len(bindings) == 1 or not any(other.lineno < node.lineno for other in bindings[1:]):
            default = dict(parameters(module.parent(module.parent(binding)))).get(binding)
            if default is None:
                return not re.search(r"Optional|None|int|bool", ast.unparse(binding.annotation or ast.Pass()))
            values.append(default)
    gpus = [value for value in values if not is_cpu(module, value)]
    return bool(gpus) and all(_value_may_be_a_gpu(module, value, node, steps) for value in gpus)


def _value_may_be_a_gpu(module: Module, value: Any, node: Any, steps: int) -> bool:
    if value is None or not steps or not _may_be_a_name(value) and string(value) != "mps":
        return False
    if any(getattr(cuda_name(part), "ordinal", None) in range(1, 100) for part in ast.walk(value)):
        return False
    if isinstance(value, ast.IfExp):
        sides = [side for side in (value.body, value.orelse) if not is_cpu(module, side)]
        return bool(sides) and all(_value_may_be_a_gpu(module, side, node, steps) for side in sides)
    if module.callee(value) == "torch.device" and value.args:
        return _value_may_be_a_gpu(module, value.args[0], node, steps)
    if isinstance(value, ast.Name):
        return _may_be_a_gpu(module, module.definitions(value), value, steps - 1)
    if isinstance(value, ast.Attribute) and value.attr == "device":
        # A tensor's device may be the very one that `node` is to leave.
        return bool(_option(module, value)) if _OPTIONS.fullmatch(path_of(value.value)) else is_fresh(module, node)
    return bool(cuda_name(value)) or bool(re.search(r"(?i)device(?!_count)|dev\(|mps|accelerator", module.code(value)))


def _is_object(module: Module, value: Any) -> bool:
    if isinstance(value, ast.IfExp):
        return _is_object(module, value.body) and _is_object(module, value.orelse)
    is_made = module.callee(value) in ("torch.device", "torch.accelerator.current_accelerator")
    return is_made or path_of(getattr(value, "func", None)).startswith(HELPER_NAME)


def _is_name(value: Any) -> bool:
    if isinstance(value, ast.IfExp):
        return _is_name(value.body) and _is_name(value.orelse)
    is_type = isinstance(value, ast.Attribute) and value.attr == "type" and isinstance(value.value, ast.Call)
    return is_type or bool(string(value) or cuda_name(value))


def is_in_a_default(module: Module, node: ast.AST) -> bool:
    """Python computes a parameter's default once, at import."""
    function = module.enclosing(node, Function | ast.Lambda)
    return function is not None and module.enclosing(node, ast.arguments) is function.args
