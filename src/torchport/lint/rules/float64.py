"""mps has no float64, and raises as such a tensor is made. float32 would change results, so most have no fix."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.cast_first import cast_first
from torchport.lint.doubles import Holds, asks_for_doubles, dtype_argument, holds, is_double_type
from torchport.lint.guards import works_round_mps
from torchport.lint.in_tests import is_a_test_on_the_cpu
from torchport.lint.module import Module, last_name, path_of
from torchport.lint.names import reads_of
from torchport.lint.off_mps import is_off_mps
from torchport.lint.rule import Site, rule
from torchport.lint.values import (
    argument,
    destination,
    is_cpu,
    is_on_host,
    latest_binding,
    latest_value,
    method,
    receiver,
    targets,
)

_SOURCES = ("float64", "double", "Double", "complex128", "dtype=float,", "dtype=float)")
_WORDS = (*_SOURCES, ".to(", ".cuda(", "tensor(", "asarray(", "register_buffer(", "Parameter(", "Buffer(")
_SINKS = {"to", "cuda", "type", "double", "tensor", "as_tensor", "asarray", "register_buffer", "Parameter"}
_SINKS |= {"Buffer", "set_default_dtype"}
_TAKES_AN_ARRAY = ("torch.tensor", "torch.as_tensor", "torch.asarray")
_FLOAT32 = ("torch.float32", "torch.float")
_LAYER = re.compile(r"torch\.nn\.(parameter\.)?[A-Z]\w+")
_DEVICE = re.compile(r"dev|cuda|mps|gpu|rank", re.IGNORECASE)
_MOVES = re.compile(r"\.cuda\(|(?:\.to\(|device=)[\w.]*dev")
# Arrays that are cast because they hold integers.
_INTEGERS = re.compile(r"im(?:g|age|s?\b)|frame|video|pixel|rgb|mask|label|seg|token|ids?\b|idx|ind|obs|255|int", re.I)
_NEXT_STEP = "Use float32 there, or do this step on the CPU."


def _may_have_doubles(text: str) -> bool:
    takes_arrays = "from_numpy" in text or ("numpy" in text and ("tensor(" in text or "asarray(" in text))
    return takes_arrays or any(word in text for word in _SOURCES)


@rule("TP013", "float64-on-device", _WORDS, ast.Call, may_apply=_may_have_doubles)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """A float64 tensor is made on, or sent to, a device."""
    may_matter = last_name(call.func) in _SINKS or any(entry.arg == "dtype" for entry in call.keywords)
    if not (may_matter and (message := _problem(module, call))):
        return
    if not (works_round_mps(module, call) or is_a_test_on_the_cpu(module, call) or is_off_mps(module, call)):
        yield Site(call, message, cast_first(module, call))


def _problem(module: Module, call: ast.Call) -> str:
    if _is_made_there(module, call):
        return f"mps has no float64. {_NEXT_STEP}"
    if (sent := _what_is_sent(module, call)) is not None:
        held = Holds.DOUBLES if _was_cast_in_place(module, call, sent) else holds(module, sent)
        if held > Holds.UNKNOWN:
            return f"mps has no float64, which this sends to the device. {_NEXT_STEP}"
        if held is Holds.UNKNOWN and _is_array_cast_too_late(module, call, sent):
            return "mps has no float64, NumPy's default, and this array is cast only after it moves. Cast it first."
    elif (kept := _what_a_module_keeps(module, call)) is not None and holds(module, kept) > Holds.UNKNOWN:
        return "mps has no float64, so a module that holds this tensor cannot move there. Store it as float32."
    elif _makes_it_the_default(module, call) and module.mentions(_MOVES):
        return "mps has no float64, which this makes the dtype of new tensors. Use float32, or stay on the CPU."
    return ""


def _makes_it_the_default(module: Module, call: ast.Call) -> bool:
    is_setter = last_name(call.func) == "set_default_dtype" and module.callee(call) == "torch.set_default_dtype"
    return is_setter and is_double_type(module, argument(call, 0, "d"))


def _goes_to_device(module: Module, call: ast.Call) -> bool:
    device = destination(module, call)
    if device is None or is_cpu(module, device):
        return method(call) == "cuda"
    is_a_device = _DEVICE.search(module.code(device)) or (len(call.args) > 1 and call.args[0] is device)
    return bool(is_a_device) and not all(is_cpu(module, v) for v in module.values(device))


def _what_is_sent(module: Module, call: ast.Call) -> ast.expr | None:
    """The value that a call puts on a device with its dtype unchanged."""
    if method(call) in ("to", "cuda"):
        sent = receiver(call)
    elif call.args and call.keywords and module.callee(call) in _TAKES_AN_ARRAY:
        sent = call.args[0]
    else:
        return None
    return sent if _goes_to_device(module, call) and dtype_argument(module, call) is None else None


def _was_cast_in_place(module: Module, call: ast.Call, sent: ast.expr) -> bool:
    """`model.double()` on a line of its own is the last thing done to what is sent."""
    if not (name := path_of(sent)) or f"{name}.double()" not in module.text:
        return False
    block, index = module.position(module.statement(call))
    earlier = (code for code in map(module.code, reversed(block[:index])) if name in code)
    return next(earlier, "") == f"{name}.double()"


def _what_a_module_keeps(module: Module, call: ast.Call) -> ast.expr | None:
    if method(call) == "register_buffer":
        return argument(call, 1, "tensor")
    if not _LAYER.fullmatch(module.callee(call)) or not module.enclosing(call, ast.ClassDef):
        return None
    return argument(call, 0, "data") if last_name(call.func) in ("Parameter", "Buffer") else call  # or a layer


def _is_array_cast_too_late(module: Module, call: ast.Call, sent: Any) -> bool:
    """`from_numpy(a).to(device).float()`: the cast shows that the array is not float32."""
    while method(sent) and not module.callee(sent):
        sent = receiver(sent)
    if module.callee(sent) != "torch.from_numpy" or _INTEGERS.search(module.code(module.statement(call))):
        return False
    statement = module.statement(call)
    if getattr(statement, "value", None) is call and (names := targets(statement)) and names[0].isidentifier():
        return any(_is_cast(module, read) for read in reads_of(module, statement, names[0])[:1])
    return _is_cast(module, call)


def _is_cast(module: Module, node: Any) -> bool:
    """To float32, further along its chain of methods and indices."""
    while isinstance(parent := module.parent(node), ast.Subscript | ast.Attribute | ast.Call):
        if node is not getattr(parent, "func", getattr(parent, "value", None)):
            break
        node = parent
        if method(node) == "float" or (method(node) and module.dotted(dtype_argument(module, node)) in _FLOAT32):
            return True
    return False


def _is_made_there(module: Module, call: ast.Call) -> bool:
    if not asks_for_doubles(module, call) or method(call) == "astype":
        return False
    device = destination(module, call)
    if device is not None and not is_double_type(module, device):
        return _goes_to_device(module, call)
    if name := module.callee(call):
        takes_its_device = name.startswith("torch.") and name.endswith(("_like", "softmax", "sum", "mean", "prod"))
        operand = call.args[0] if call.args and takes_its_device else None
    else:
        operand = receiver(call) if method(call) else None
    if operand is None or is_on_host(module, operand) or last_name(module.parent(call)) == "numpy":
        return False
    if _counts_matches(module, operand):
        return True
    return _was_moved(module, operand) or getattr(module.scope(call), "name", "") == "forward"


def _counts_matches(module: Module, node: Any) -> bool:
    """`predictions.eq(labels)` of a function's own argument, as accuracy is counted where the model is."""
    if method(node) != "eq" or not node.args or not isinstance(labels := node.args[0], ast.Name):
        return False
    return isinstance(latest_binding(module, labels), ast.arg) and ".cpu()" not in module.code(module.scope(node))


def _was_moved(module: Module, node: Any) -> bool:
    if isinstance(node, ast.Name):
        node = latest_value(module, node)
    return isinstance(node, ast.Call) and _goes_to_device(module, node) and not asks_for_doubles(module, node)
