"""Following an array or a tensor back through a file, to learn whether it holds float64."""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Iterable
from typing import Any

from torchport.lint.module import Function, Module, last_name, parameters, path_of
from torchport.lint.values import argument, destination, latest_binding, latest_value, method, receiver, string


class Holds(enum.IntEnum):
    """Where several values meet, the highest counts."""

    OTHER = 0
    UNKNOWN = 1
    ONE_DOUBLE = 2  # it may have no dimensions, and then does not widen another operand
    DOUBLES = 3


_DOUBLE_TYPE = re.compile(r"(torch|numpy)\.(float64|double|complex128|cdouble|float_|DoubleTensor)|numpy\.float")
# NumPy's functions that make float64 unless told otherwise -> the position of their `dtype`.
_MAKERS = {"zeros": 1, "ones": 1, "empty": 1, "identity": 1, "eye": 3, "tri": 3, "loadtxt": 1, "genfromtxt": 1}
_MAKERS |= dict.fromkeys(["linspace", "logspace", "geomspace", "hanning", "hamming", "blackman", "kaiser", "interp"], 5)
# Its random functions -> the position of their `size`, without which they give a Python float.
_DRAWS = {"rand": 0, "randn": 0, "random": 0, "random_sample": 0, "standard_normal": 0, "dirichlet": 0}
_DRAWS |= {"normal": 2, "uniform": 2, "beta": 2, "gamma": 2, "laplace": 2, "exponential": 1, "multivariate_normal": 0}
_CONVERSIONS = {"array", "asarray", "ascontiguousarray", "from_numpy", "tensor", "as_tensor", "Variable"}
_TAKES_A_DTYPE = {*_MAKERS, *_CONVERSIONS}
_REDUCTIONS = {"sum", "mean", "prod", "std", "var", "norm", "dot", "trace", "det"}
_KEEPS_DTYPE = {
    "abs", "append", "broadcast_to", "cat", "clamp", "clip", "clone", "column_stack", "concatenate", "contiguous",
    "copy", "cos", "cpu", "cumprod", "cumsum", "detach", "diag", "diff", "dstack", "exp", "expand", "expand_as",
    "expand_dims", "flatten", "flip", "hstack", "inv", "log", "log1p", "matmul", "maximum", "minimum", "moveaxis",
    "numpy", "outer", "pad", "permute", "pin_memory", "pinv", "pow", "power", "ravel", "repeat", "requires_grad_",
    "reshape", "roll", "round", "sin", "sqrt", "square", "squeeze", "stack", "swapaxes", "t", "tanh", "tile",
    "transpose", "tril", "triu", "unsqueeze", "view", "vstack",
}  # fmt: skip
_CASTS = {"float", "half", "bfloat16", "long", "int", "short", "byte", "bool", "type_as", "item", "tolist"}
_MAX_STEPS = 300  # for one question, because calls and variables multiply the paths


def dtype_argument(module: Module, call: ast.Call) -> ast.expr | None:
    if (given := argument(call, None, "dtype")) is not None:
        return given
    if last_name(call.func) in _TAKES_A_DTYPE and (name := module.callee(call)).startswith("numpy."):
        position = 1 if last_name(call.func) in _CONVERSIONS else _MAKERS.get(name.removeprefix("numpy."))
        return argument(call, position, "dtype")
    casts = call.args if method(call) in ("to", "type", "astype") else []
    return next((node for node in casts if node is not destination(module, call) or is_double_type(module, node)), None)


def is_double_type(module: Module, node: ast.expr | None) -> bool:
    if isinstance(node, ast.Name) and len(module.definitions(node)) == 1:
        node = module.assigned(module.definitions(node)[0])
    is_builtin = path_of(node) == "float" or string(node) in ("float64", "double", "float", "complex128")
    return is_builtin or bool(_DOUBLE_TYPE.fullmatch(module.dotted(node)))


def asks_for_doubles(module: Module, call: ast.Call) -> bool:
    return (method(call) == "double" and not call.args) or is_double_type(module, dtype_argument(module, call))


def holds(module: Module, node: ast.expr) -> Holds:
    return _Trace(module).of(node)


class _Trace:
    def __init__(self, module: Module) -> None:
        self.module = module
        self._known: dict[ast.AST, Holds] = {}
        self._depth = 0

    def of(self, node: Any) -> Holds:
        if node is None or len(self._known) > _MAX_STEPS or self._depth > 40:
            return Holds.UNKNOWN
        if node not in self._known:
            self._known[node] = Holds.UNKNOWN  # it may depend on itself
            self._depth += 1
            self._known[node] = self._expression(node)
            self._depth -= 1
        return self._known[node]

    def _highest(self, nodes: Iterable[Any]) -> Holds:
        return max(map(self.of, nodes), default=Holds.UNKNOWN)

    def _expression(self, node: Any) -> Holds:
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, ast.Name):
            return self._variable(node)
        if isinstance(node, ast.Attribute):
            if node.attr in ("T", "data", "real"):
                return self.of(node.value)
            return min(map(self.of, self.module.values(node)))
        if isinstance(node, ast.BinOp):
            return self._arithmetic(node)
        if isinstance(node, ast.Subscript):
            whole = self.of(node.value)
            keeps_an_axis = any(isinstance(part, ast.Slice) for part in ast.walk(node.slice))
            return whole if keeps_an_axis else min(whole, Holds.ONE_DOUBLE)
        if isinstance(node, ast.List | ast.Tuple):
            return self._highest(node.elts)
        if isinstance(node, ast.ListComp):
            return self.of(node.elt)
        if isinstance(node, ast.IfExp):
            return min(self.of(node.body), self.of(node.orelse))
        return self.of(node.operand) if isinstance(node, ast.UnaryOp) else Holds.OTHER

    def _variable(self, node: ast.Name) -> Holds:
        binding = latest_binding(self.module, node)
        if isinstance(binding, ast.arg):
            return self._highest(self._arguments_for(binding))
        if isinstance(binding, ast.AugAssign):  # it keeps the dtype
            self.module.own_nodes(binding)
            return self.of(binding.target)
        return self.of(self.module.assigned(binding))

    def _arguments_for(self, parameter: ast.arg) -> list[ast.expr | None]:
        """What the calls in this file pass."""
        module = self.module
        function = module.parent(module.parent(parameter))
        named = [name for name, _ in parameters(function)]
        if not isinstance(function, Function) or parameter not in named:
            return []
        owner = module.parent(function)
        is_method = isinstance(owner, ast.ClassDef) and named[0].arg in ("self", "cls")
        if (position := named.index(parameter) - is_method) < 0:
            return []
        spelled = function.name if not is_method else owner.name if function.name == "__init__" else ""
        spelled = spelled or f"self.{function.name}"
        calls = (node for node in module.nodes_with([f"{spelled}("]) if isinstance(node, ast.Call))
        return [argument(call, position, parameter.arg) for call in calls if path_of(call.func) == spelled]

    def _arithmetic(self, node: ast.BinOp) -> Holds:
        sides = node.left, node.right
        if any(self._is_integer_range(side) for side in sides) and (
            isinstance(node.op, ast.Div) or any(map(_is_float, sides))
        ):
            return Holds.DOUBLES
        highest = self._highest(sides)
        return Holds.UNKNOWN if highest is Holds.ONE_DOUBLE and Holds.UNKNOWN in map(self.of, sides) else highest

    def _is_integer_range(self, node: Any) -> bool:
        node = latest_value(self.module, node) if isinstance(node, ast.Name) else node
        return self.module.callee(node) == "numpy.arange" and dtype_argument(self.module, node) is None

    def _call(self, call: ast.Call) -> Holds:
        module = self.module
        name, called = module.callee(call), last_name(call.func)
        if destination(module, call) is not None or method(call) == "cuda":
            return Holds.OTHER  # doubles on a device are a finding where they get there
        if asks_for_doubles(module, call) or name == "torch.DoubleTensor":
            return Holds.DOUBLES
        if dtype_argument(module, call) is not None or called in _CASTS or any(not k.arg for k in call.keywords):
            return Holds.OTHER
        if name.startswith("numpy.") and (made := self._made_by_numpy(call, name.removeprefix("numpy."))):
            return made
        if method(call) in _DRAWS and (name.startswith("numpy.random.") or self._is_generator(receiver(call))):
            return Holds.DOUBLES if argument(call, _DRAWS[called], "size") else Holds.OTHER
        if not name and not method(call):
            return self._result(call)
        if name and not name.startswith(("numpy.", "torch.")):
            return Holds.UNKNOWN
        operands = call.args[: 2 if called == "append" else 1] if name else [receiver(call)]
        if called in _REDUCTIONS:
            return min(self._highest(operands), Holds.ONE_DOUBLE)
        if called in _KEEPS_DTYPE or called in _CONVERSIONS:
            result = self._highest(operands)
            return Holds.OTHER if called == "numpy" and result is Holds.UNKNOWN else result
        return Holds.OTHER if name.startswith(("torch.", "numpy.random.", "numpy.arg")) else Holds.UNKNOWN

    def _made_by_numpy(self, call: ast.Call, name: str) -> Holds | None:
        if name in _MAKERS:
            return Holds.DOUBLES
        if name in ("arange", "full"):
            return Holds.DOUBLES if any(map(_is_float, call.args)) else None
        data = call.args[0] if name in _CONVERSIONS and call.args else None
        data = latest_value(self.module, data) if isinstance(data, ast.Name) else data
        return Holds.DOUBLES if isinstance(data, ast.List | ast.Tuple) and _is_float(data) else None

    def _is_generator(self, node: Any) -> bool:
        values = self.module.values(node) if path_of(node) else [node]
        return all(self.module.callee(v) in ("numpy.random.RandomState", "numpy.random.default_rng") for v in values)

    def _result(self, call: ast.Call) -> Holds:
        """Of one of the file's own functions."""
        found = self.module.definitions(call.func)
        if len(found) != 1 or not isinstance(found[0], Function):
            return Holds.UNKNOWN
        exits = (node for node in self.module.walk(found[0]) if isinstance(node, ast.Return))
        values = (node.value for node in exits if self.module.scope(node) is found[0])
        return min((Holds.UNKNOWN if isinstance(v, ast.Tuple) else self.of(v) for v in values), default=Holds.UNKNOWN)


def _is_float(node: ast.AST) -> bool:
    """A float literal, or a literal list that has one."""
    if isinstance(node, ast.List | ast.Tuple):
        return any(map(_is_float, node.elts))
    return isinstance(getattr(getattr(node, "operand", node), "value", None), float)
