"""A yes-or-no flag can say CUDA or CPU, but not mps."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.checks import FLAG_NAME, MPS_WORD, NEGATIVE_FLAG_NAME, Kind, checks_in, flag_key
from torchport.lint.guards import knows_mps
from torchport.lint.in_tests import picks_a_variant_of_a_test
from torchport.lint.module import Function, Module, last_name, parameters
from torchport.lint.names import declared_option, reads_of
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, is_constant, method, option_name, string, targets

WORDS = ("cuda", "CUDA", "gpu", "GPU")
_RECORDS_ARGUMENTS = re.compile(r"locals\(|vars\(\)|hyperparameters\(|currentframe\(|_getframe\(")
_TAKES_A_GPUS_NUMBER = re.compile(r"""\.cuda\b|["']cuda(:|["'],)""")


@rule("TP003", "cuda-flag", WORDS, ast.arg | ast.Call | ast.Assign | ast.AnnAssign | ast.If | ast.IfExp)
def check(module: Module, node: Any, _config: object) -> Iterator[Site]:
    """A flag such as `with_cuda` stands where a device should."""
    if isinstance(node, ast.If | ast.IfExp):
        node = _undeclared_flag(module, node)
        name = flag_key(node) or last_name(getattr(node, "left", node))
    else:
        name = _declared_flag(module, node)
        if name and isinstance(node, ast.Call) and not option_name(node):
            node = node.args[0]  # a call would be taken for argparse's, which `fix` converts
    if name:
        message = f"The flag `{name}` can mean CUDA or the CPU, but no other device. Take a `device` instead."
        yield Site(node, message, is_harmless=_is_ignored(module, node) or _stands_beside_a_device(module, node))


def _is_ignored(module: Module, flag: Any) -> bool:
    """The function never reads this parameter, and has no decorator that could."""
    if not isinstance(flag, ast.arg) or reads_of(module, flag, flag.arg):
        return False
    function = module.enclosing(flag, Function)
    is_plain = all(last_name(mark).endswith("method") for mark in function.decorator_list)
    return is_plain and not _RECORDS_ARGUMENTS.search(module.code(function))


def _stands_beside_a_device(module: Module, flag: Any) -> bool:
    """The function takes a `device` too. Not if that is a GPU's number, or the flag still calls `.cuda()`."""
    if not isinstance(flag, ast.arg):
        return False
    function = module.enclosing(flag, Function)
    return not _TAKES_A_GPUS_NUMBER.search(module.code(function)) and any(
        each.arg == "device" and last_name(each.annotation) != "int" and not _is_a_number(default)
        for each, default in parameters(function)
    )


def _is_a_number(node: Any) -> bool:
    return isinstance(node, ast.UnaryOp) or (isinstance(node, ast.Constant) and isinstance(node.value, int))


def _declared_flag(module: Module, node: Any) -> str:
    if isinstance(node, ast.arg):
        is_flag = is_flag_parameter(module, node) and not picks_a_variant_of_a_test(module, node)
        return node.arg if is_flag and not _only_tunes_cudnn(module, node) else ""
    if isinstance(node, ast.Call):
        if is_flag_option(module, node):
            return "" if _is_never_read(module, option_name(node)) else option_name(node)
        return _click_flag(module, node)
    if not (names := targets(node)) or not isinstance(module.parent(node), ast.Module | ast.ClassDef):
        return ""
    is_field = last_name(getattr(node.value, "func", None)).lower() == "field"
    value = argument(node.value, 0, "default") if is_field else node.value
    return names[0] if is_constant(value, True, False) and re.fullmatch("(?i)(use|with)_cuda", names[0]) else ""


def _only_tunes_cudnn(module: Module, flag: ast.arg) -> bool:
    branches = [module.parent(read) for read in reads_of(module, flag, flag.arg)]
    if not branches or not all(isinstance(branch, ast.If) and not branch.orelse for branch in branches):
        return False
    return all("cudnn." in "".join(targets(statement)) for branch in branches for statement in branch.body)


def _is_never_read(module: Module, option: str) -> bool:
    """A script keeps its parsed arguments to itself, and does not look at this one."""
    parsings = [node for node in module.nodes_with(["parse_args("]) if method(node) == "parse_args"]
    names = targets(module.parent(parsings[0])) if len(parsings) == 1 else []
    if "__main__" not in module.text or len(names) != 1 or not names[0].isidentifier():
        return False
    users = [module.parent(read) for read in reads_of(module, module.parent(parsings[0]), names[0])]
    return bool(users) and all(
        isinstance(user, ast.Attribute) and user.attr not in (option, "__dict__") for user in users
    )


def _click_flag(module: Module, call: ast.Call) -> str:
    if last_name(call.func) != "option" or not _is_flag_name(module, name := declared_option(call)):
        return ""
    is_switch = argument(call, None, "is_flag") or any("/" in (string(spelling) or "") for spelling in call.args)
    return name if is_switch or is_constant(argument(call, None, "default"), True, False) else ""


def _undeclared_flag(module: Module, branch: Any) -> Any:
    """A flag from elsewhere is reported where it guards a `.cuda()`, since that call is no finding."""
    checks = checks_in(module, branch.test, True)
    if not checks or any(check.kind not in (Kind.FLAG, Kind.VARIABLE) and not flag_key(check.node) for check in checks):
        return None
    if any(picks_a_variant_of_a_test(module, binding) for binding in module.definitions(checks[0].node)):
        return None
    body = branch.body if isinstance(branch, ast.If) else [branch.body]
    if not any(".cuda(" in module.code(part) for part in body) or knows_mps(module, branch):
        return None
    if "declares a flag" not in module.memo:
        flags = (node for node in module.nodes_with(WORDS) if _declared_flag(module, node))
        module.memo["declares a flag"] = not all(_is_ignored(module, flag) for flag in flags)
    return None if module.memo["declares a flag"] else checks[0].node


def _is_flag_name(module: Module, name: str) -> bool:
    if not (FLAG_NAME.fullmatch(name) or NEGATIVE_FLAG_NAME.fullmatch(name)):
        return False
    return "cuda" in name.lower() or ("cuda" in module.text and not MPS_WORD.search(module.text))


def is_flag_parameter(module: Module, parameter: ast.arg) -> bool:
    function = module.parent(module.parent(parameter))
    if not _is_flag_name(module, parameter.arg) or not isinstance(function, Function):
        return False
    defaults = dict(parameters(function))
    if parameter not in defaults:
        return False
    says_yes_or_no = re.match("(?i)(use|with|no)", parameter.arg) or last_name(parameter.annotation) == "bool"
    return bool(says_yes_or_no) or is_constant(defaults[parameter], True, False)


def is_flag_option(module: Module, call: ast.Call) -> bool:
    if not _is_flag_name(module, name := option_name(call)):
        return False
    is_switch = string(argument(call, None, "action")) in ("store_true", "store_false")
    return is_switch or is_constant(argument(call, None, "default"), True, False) or name.startswith(("use", "with"))
