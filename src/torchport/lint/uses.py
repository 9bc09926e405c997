"""Whether a value that names CUDA is used as a device."""

from __future__ import annotations

import ast
import re
from typing import Any

from torchport.lint.in_tests import is_test_file, pretends_in_a_test
from torchport.lint.module import Function, Module, last_name, parameters, path_of
from torchport.lint.names import all_uses, names_of, passed_on, reads_of
from torchport.lint.values import argument, cuda_name, is_dtype, method, string, targets

_TAKES_A_DEVICE = {"torch.device", "torch.set_default_device", "torch.Generator"}
_DEVICE_VARIABLE = re.compile(r"(?:^|[._])(?:device|dev|map_location|device_map)[0-9]*(?:_name|_str)?$", re.IGNORECASE)
_DEVICE_NAME = re.compile(r"(?:\w{1,2}pu|cuda|mps|meta|mlu|musa|xla|auto|balanced|)(?::.*)?")
_DEVICE_MAP = re.compile(r"(device_map|map_location)$")
# These answer for "cuda" on every machine.
_QUERY = re.compile(r"torch\.(get_autocast_dtype|is_autocast_enabled|amp\.(autocast_mode\.)?is_autocast_available)")


def use_of(module: Module, node: Any) -> str:
    """How a value is used: as a "device" by torch, as a "string" that the program keeps as one, or neither."""
    value, _ = passed_on(module, node)
    if (use := _argument_use(module, value)) is not None:
        return "string" if use and isinstance(value, ast.Call) and value is not node else use
    if module.callee(node) == "torch.device":
        return ""
    reads = _reads(module, value)
    if _is_never_a_device(module, value, reads) or _is_another_kind_of_name(module, node, value):
        return ""
    names = names_of(module, node)
    # "cuda" may name a backend or an implementation, but "cuda:0" is a device under any name.
    is_indexed = (name := cuda_name(node)) is not None and name.ordinal is not None and any(names)
    is_device = is_indexed or any(map(_DEVICE_VARIABLE.search, names)) or _is_among_devices(module, value)
    is_device = is_device or ("device_type" in names and _is_for_the_user_to_set(module, value))
    return "string" if is_device or (name and any(_argument_use(module, read) for read in reads)) else ""


def _is_another_kind_of_name(module: Module, node: ast.AST, value: ast.AST) -> bool:
    """The other choice is no device, or a table of test cases holds it, and the test decides what becomes of it."""
    if isinstance(choice := module.parent(node), ast.IfExp):
        other = string(choice.orelse if node is choice.body else choice.body)
        return other is not None and not _DEVICE_NAME.fullmatch(other)
    is_in_a_table = isinstance(module.parent(value), ast.Dict) and module.scope(value) is module.tree
    return is_in_a_table and is_test_file(module)


def _is_for_the_user_to_set(module: Module, value: ast.AST) -> bool:
    """The default of an option or a dataclass's field. A `device_type` elsewhere tends to describe a backend."""
    parent = module.parent(value)
    if isinstance(parent, ast.AnnAssign):
        return any("dataclass" in module.code(mark) for mark in getattr(module.parent(parent), "decorator_list", ()))
    return isinstance(parent, ast.keyword) and parent.arg == "default"


def is_unused_default(module: Module, node: Any) -> bool:
    """Of a parameter that every call passes."""
    if (found := defaulted_parameter(module, node)) is None or found[0].decorator_list:
        return False
    uses = all_uses(module, found[0])
    calls = [module.parent(use) for use in uses if module.is_called(use)]
    return 0 < len(calls) == len(uses) and all(is_passed(module, *found, call) for call in calls)


def defaulted_parameter(module: Module, node: Any) -> tuple[Function, ast.arg] | None:
    """The function and the parameter whose default is this name of a device or a backend."""
    if not isinstance(node, ast.Constant):
        return None
    if module.callee(module.parent(node)) == "torch.device":
        node = module.parent(node)
    signature = module.parent(node)
    if not (isinstance(signature, ast.arguments) and isinstance(function := module.parent(signature), Function)):
        return None
    return next((function, parameter) for parameter, default in parameters(function) if default is node)


def is_passed(module: Module, function: Function, parameter: ast.arg, call: ast.Call) -> bool:
    positional = function.args.posonlyargs + function.args.args
    is_static = any(last_name(mark) == "staticmethod" for mark in function.decorator_list)
    if isinstance(module.parent(function), ast.ClassDef) and not is_static:
        positional = positional[1:]
    has_position = parameter in positional and not any(isinstance(given, ast.Starred) for given in call.args)
    return argument(call, positional.index(parameter) if has_position else None, parameter.arg) is not None


def _argument_use(module: Module, node: Any) -> str | None:
    """None unless the call that `node` is passed to settles it."""
    parent = module.parent(node)
    if isinstance(parent, ast.keyword):
        return _keyword_use(module, parent, module.parent(parent))
    if not isinstance(parent, ast.Call):
        return None
    name = module.callee(parent)
    if parent.args[:1] != [node]:
        return "device" if name == "torch.load" else "string" if name == "safetensors.torch.load_file" else None
    if name == "torch.device" and (_is_compared(module, parent) or _is_data_of_a_test(module, parent)):
        return ""
    if last_name(parent.func) == "init_device_mesh":
        return "string"
    return "device" if method(parent) == "to" or name in _TAKES_A_DEVICE else None


def _keyword_use(module: Module, entry: ast.keyword, call: Any) -> str | None:
    name = module.callee(call)
    if name == "torch.device":
        return "device" if entry.arg in ("type", "device") else ""
    if name.startswith(("torch.cuda.", "torch.amp.")) or _QUERY.fullmatch(name):
        return ""
    if not _DEVICE_VARIABLE.search(entry.arg or ""):
        return "string" if path_of(getattr(call, "func", None)) == "dict" and _is_a_device_map(module, call) else None
    in_a_test = getattr(module.scope(call), "name", "").startswith("test")
    if in_a_test and last_name(getattr(call, "func", None)) in ("SimpleNamespace", "Mock", "MagicMock"):
        return ""  # it stands for something on a GPU, so that the test needs none
    return "device" if method(call) == "to" or re.fullmatch(r"torch\.\w+", name) else "string"


def _is_data_of_a_test(module: Module, device: ast.Call) -> bool:
    """A `torch.device` can be made on any machine. One in a list that a loop goes through is likely to be used."""
    table = module.parent(device)
    is_looped_over = getattr(module.parent(table), "iter", None) is table
    is_in_a_test = isinstance(module.scope(device), Function) and is_test_file(module)
    is_listed = isinstance(table, ast.List | ast.Tuple) and is_in_a_test and not is_looped_over
    return is_listed or pretends_in_a_test(module, device)


def _is_compared(module: Module, node: ast.AST) -> bool:
    while isinstance(node := module.parent(node), ast.Tuple | ast.List | ast.Set | ast.Attribute):
        pass
    return isinstance(node, ast.Compare)


def _is_among_devices(module: Module, node: ast.AST) -> bool:
    table = module.parent(node)
    if isinstance(table, ast.List | ast.Tuple | ast.ListComp):  # one that also has the CPU is a list of choices
        names = [getattr(module.parent(table), "arg", "") or "", *names_of(module, table)]
        is_all_cuda = all(map(cuda_name, table.elts if not isinstance(table, ast.ListComp) else [table.elt]))
        return is_all_cuda and any(re.search(r"(?i)^(\w+\.)?(gpu_|cuda_)?devices$", name) for name in names)
    if node not in getattr(table, "values", [getattr(table, "value", None)]):
        return False
    return isinstance(table, ast.Dict | ast.DictComp) and _is_a_device_map(module, table)


def _is_a_device_map(module: Module, table: ast.AST) -> bool:
    return any(map(_DEVICE_MAP.search, [getattr(module.parent(table), "arg", "") or "", *names_of(module, table)]))


def _reads(module: Module, node: ast.AST) -> list[ast.Name]:
    """Of the parameter or variable that gets this value."""
    parent = module.parent(node)
    if isinstance(parent, ast.arguments) and isinstance(function := module.parent(parent), Function):
        (parameter,) = (name for name, default in parameters(function) if default is node)
        return reads_of(module, parameter, parameter.arg)
    names = targets(parent)
    return reads_of(module, parent, names[0]) if len(names) == 1 and names[0].isidentifier() else []


def _is_never_a_device(module: Module, value: ast.AST, reads: list[ast.Name]) -> bool:
    """It is only shown, asked about, or compared with another name. Other files may read a variable."""
    harmless = [_harmless_use(module, read) for read in reads]
    if "query" in harmless:  # an older torch is asked in another way
        harmless = [
            use for use, read in zip(harmless, reads, strict=True) if not _is_compared_in_a_handler(module, read)
        ]
    return bool(reads) and all(harmless) and (isinstance(module.parent(value), ast.arguments) or "query" in harmless)


def _is_compared_in_a_handler(module: Module, read: ast.Name) -> bool:
    return isinstance(module.parent(read), ast.Compare) and module.enclosing(read, ast.ExceptHandler) is not None


def _harmless_use(module: Module, read: ast.Name) -> str:
    user = module.parent(read)
    if isinstance(user, ast.Compare):
        others = [string(side) for side in (user.left, *user.comparators) if side is not read]
        is_about_another = all(other not in (None, "cuda", "cpu") for other in others)
        return "comparison" if is_about_another or (all(others) and _only_picks_a_value(module, user)) else ""
    if isinstance(user, ast.Attribute) and user.attr == "startswith":
        return "comparison" if _only_picks_a_value(module, module.parent(user)) else ""
    if isinstance(user, ast.FormattedValue) and " " in module.code(module.parent(user)):  # "{device}:0" is no prose
        return "message"
    call = module.enclosing(read, ast.Call)
    if _QUERY.fullmatch(module.callee(call)):
        return "query"
    return "message" if call and re.fullmatch("print|info|debug|warn(ing)?", last_name(call.func)) else ""


def _only_picks_a_value(module: Module, test: ast.AST) -> bool:
    """The answer is returned, or chooses between numbers or dtypes."""
    user = module.parent(test)
    if isinstance(user, ast.IfExp):
        sides = user.body, user.orelse
        return all(isinstance(getattr(side, "value", None), int | float) or is_dtype(module, side) for side in sides)
    return isinstance(user, ast.Return)
