"""Which conditions show that the code is on CUDA."""

from __future__ import annotations

import ast
import enum
import re
from typing import Any, NamedTuple

from torchport.lint.module import Function, Module, last_name, path_of
from torchport.lint.values import is_constant, string

FLAG_NAME = re.compile(r"_*(?:(?:use|using|with|enable|on|is)_?)?(?:cuda|gpu)(?:_enabled|_flag)?", re.IGNORECASE)
NEGATIVE_FLAG_NAME = re.compile(r"_*(?:no|disable|without)_?(?:cuda|gpu)", re.IGNORECASE)
CUDA_WORD = re.compile(
    r"cuda|nccl|nvidia|rocm|triton|flash_att|nvml|nvtx|\bhip\b|tensorrt|transformer_?engine|sagemaker_mp|smddp"
    r"|(?<![a-z])cupy",
    re.IGNORECASE,
)
MPS_WORD = re.compile(r"(?<![a-z])mps(?![a-z])|(?<![A-Z])MPS")
_GPU_WORD = re.compile("gpu", re.IGNORECASE)
_QUESTIONS = {"startswith", "endswith", "isinstance", "hasattr", "getattr", "get", "any", "all", "len", "is_available"}
_MAX_STEPS = 6  # from a variable to its definition


class Kind(enum.Enum):
    AVAILABLE = enum.auto()  # torch.cuda.is_available(), torch.cuda.device_count() > 0
    TENSOR = enum.auto()  # x.is_cuda
    NAME = enum.auto()  # device == "cuda"
    FLAG = enum.auto()  # the user's wish, such as use_cuda
    VARIABLE = enum.auto()  # holds the result of the checks listed with it
    OPAQUE = enum.auto()  # asks for CUDA in a way that cannot be rewritten
    SPECIAL = enum.auto()  # marks code that is meant for CUDA alone


class Check(NamedTuple):
    node: Any
    kind: Kind


def checks_in(module: Module, test: Any, truth: bool, seen: tuple[str, ...] = ()) -> list[Check]:
    """The parts of `test` that imply CUDA when it comes out as `truth`."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return checks_in(module, test.operand, not truth, seen)
    if isinstance(test, ast.NamedExpr):
        return checks_in(module, test.value, truth, seen)
    if isinstance(test, ast.Call) and path_of(test.func) == "bool" and test.args:
        return checks_in(module, test.args[0], truth, seen)
    if isinstance(test, ast.BoolOp):
        parts = [checks_in(module, value, truth, seen) for value in test.values]
        if isinstance(test.op, ast.And) == truth:
            return [check for part in parts for check in part]
        if all(parts):
            return [Check(test, Kind.OPAQUE)]
        rest = [module.code(value) for value, part in zip(test.values, parts, strict=True) if not part]
        siblings = all(re.search(r"xpu|npu|mlu|musa|hpu|sdaa|xla", code, re.IGNORECASE) for code in rest)
        return [Check(test, Kind.SPECIAL)] if any(parts) and siblings else []
    if isinstance(test, ast.Compare):
        return _comparison(module, test, truth, seen)
    if isinstance(test, ast.Name | ast.Attribute):
        return _variable(module, test, truth, seen)
    if not truth or not isinstance(test, ast.Call | ast.Subscript):
        return []
    if flag_key(test):
        return [Check(test, Kind.OPAQUE)]
    name = module.callee(test)
    if name in ("torch.cuda.is_available", "torch.cuda.device_count"):
        return [Check(test, Kind.AVAILABLE)]
    if name.startswith("torch.") and CUDA_WORD.search(name):
        return [Check(test, Kind.SPECIAL)]
    called = last_name(getattr(test, "func", None))
    subject = module.code(test) if isinstance(test, ast.Subscript) or called in _QUESTIONS else name or called
    is_about_cuda = _mentions_cuda(subject) or _GPU_WORD.search(called) or _is_a_predicate_for_cuda(module, test, seen)
    return [Check(test, Kind.OPAQUE)] if is_about_cuda and called != "cuda" else []


def flag_key(node: ast.AST) -> str:
    """`use_gpu` of `config["use_gpu"]`."""
    key = string(getattr(node, "slice", None)) or ""
    return key if re.fullmatch(r"(?i)(use|with)_?(cuda|gpu)", key) else ""


def _is_a_predicate_for_cuda(module: Module, call: Any, seen: tuple[str, ...]) -> bool:
    """A function of this file that is true only for a tensor or a device name on CUDA."""
    name = path_of(getattr(call, "func", None))
    if not name.isidentifier() or name in seen or len(seen) >= _MAX_STEPS or f"def {name}(" not in module.text:
        return False
    found = module.definitions(call.func)
    if len(found) != 1 or not isinstance(found[0], Function) or "cuda" not in module.code(found[0]):
        return False
    list(module.walk(found[0]))  # so that its nodes know their parents
    for statement in found[0].body:
        if isinstance(statement, ast.Return):
            checks = checks_in(module, statement.value, True, (*seen, name))
        elif isinstance(statement, ast.If) and isinstance(last := statement.body[-1], ast.Return):
            if not is_constant(last.value, False):
                return False
            checks = checks_in(module, statement.test, False, (*seen, name))
        else:
            continue
        if any(check.kind in (Kind.TENSOR, Kind.NAME) for check in checks):
            return True
    return False


def _mentions_cuda(code: str) -> bool:
    return bool(CUDA_WORD.search(code.replace(".cuda(", "(")))


def _comparison(module: Module, test: ast.Compare, truth: bool, seen: tuple[str, ...]) -> list[Check]:
    left, operator, right = test.left, test.ops[0], test.comparators[0]
    equal = isinstance(operator, ast.Eq | ast.Is | ast.In)
    if is_constant(right, True, False):
        return checks_in(module, left, (equal == right.value) == truth, seen)  # type: ignore[attr-defined]
    if is_constant(right, None):
        return _as_option(test, checks_in(module, left, True, seen)) if equal != truth else []
    if isinstance(right, ast.Constant | ast.UnaryOp) and string(right) is None:
        return _count(module, test, truth, seen)
    if isinstance(operator, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
        counts = "torch.cuda.device_count" in (module.callee(left), module.callee(right))
        return [Check(test, Kind.SPECIAL)] if counts else []
    if equal != truth:
        return []
    if isinstance(operator, ast.Eq | ast.NotEq) and len(test.ops) == 1 and string(right) == "cuda":
        return [Check(test, Kind.NAME)]
    code = module.code(test)
    if isinstance(right, ast.Tuple | ast.List | ast.Set) and re.search(r"cpu|mps", module.code(right), re.IGNORECASE):
        return []
    return [Check(test, Kind.OPAQUE)] if _mentions_cuda(code) or re.search(r"gpu['\"]|_GPU\b", code) else []


def _count(module: Module, test: ast.Compare, truth: bool, seen: tuple[str, ...]) -> list[Check]:
    """`n > 0` and its kin, for a number of GPUs or the index of one."""
    operator, bound = test.ops[0], getattr(test.comparators[0], "value", -1)
    if not (checks := checks_in(module, test.left, True, seen)) or not isinstance(bound, int):
        return []
    above = isinstance(operator, ast.Gt | ast.GtE | (ast.NotEq if bound <= 0 else ast.Eq))
    if above != truth:
        return []
    least = bound + isinstance(operator, ast.Gt | ast.LtE)
    return [Check(test, Kind.SPECIAL)] if least > 1 else _as_option(test, checks)


def _as_option(test: ast.Compare, checks: list[Check]) -> list[Check]:
    return [Check(test, Kind.FLAG)] if checks and checks[0].kind is Kind.FLAG else checks


def _variable(module: Module, node: ast.Name | ast.Attribute, truth: bool, seen: tuple[str, ...]) -> list[Check]:
    name, path = last_name(node), path_of(node)
    if isinstance(node, ast.Attribute) and name == "is_cuda" and path != "self.is_cuda":
        return [Check(node, Kind.TENSOR)] if truth else []
    suggestive = CUDA_WORD.search(name) or _GPU_WORD.search(name)
    if path not in seen and len(seen) < _MAX_STEPS and (suggestive or isinstance(node, ast.Name)):
        bindings = _bindings_in_force(module, node)
        key = ("checks", *bindings, truth, path)
        if key not in module.memo:
            module.memo[key] = _defined_checks(module, bindings, truth, (*seen, path))
        if module.memo[key]:
            return [Check(node, Kind.VARIABLE), *module.memo[key]]
    if NEGATIVE_FLAG_NAME.fullmatch(name):
        return [] if truth else [Check(node, Kind.FLAG)]
    if not truth or not (suggestive or CUDA_WORD.search(module.dotted(node))):
        return []
    is_flag = FLAG_NAME.fullmatch(name) and not module.dotted(node).startswith("torch.")
    return [Check(node, Kind.FLAG if is_flag else Kind.OPAQUE)]


def _bindings_in_force(module: Module, node: ast.expr) -> list[Any]:
    """Without a parameter that is replaced first, as by `timed = timed and CHECK`."""
    bindings = module.definitions(node)
    if len(bindings) == 2 and isinstance(bindings[0], ast.arg) and not FLAG_NAME.fullmatch(bindings[0].arg):
        is_unconditional = isinstance(module.parent(bindings[1]), Function)
        return bindings[1:] if is_unconditional and bindings[1].end_lineno < node.lineno else bindings
    return bindings


def _defined_checks(module: Module, bindings: list[Any], truth: bool, seen: tuple[str, ...]) -> list[Check]:
    found = []
    for binding in bindings:
        value = module.assigned(binding)
        if is_constant(value, not truth):
            continue
        parent = module.parent(binding)
        if is_constant(value, truth) and isinstance(parent, ast.If):  # if CHECK: variable = True
            module.own_nodes(parent)
            checks = checks_in(module, parent.test, binding in parent.body, seen)
        elif isinstance(value, ast.IfExp) and is_constant(value.body, truth) and is_constant(value.orelse, not truth):
            checks = checks_in(module, value.test, True, seen)
        elif truth and isinstance(value, ast.IfExp) and is_constant(value.orelse, None):
            checks = [Check(value, Kind.OPAQUE)] if checks_in(module, value.test, True, seen) else []
        elif isinstance(binding, ast.arg) and truth and FLAG_NAME.fullmatch(binding.arg):
            checks = [Check(binding, Kind.FLAG)]
        else:
            checks = checks_in(module, value, truth, seen)
        if not checks:
            return []
        found += checks
    return list(dict.fromkeys(found))
