"""mps has no float64, and raises as such a tensor is made. There is no fix: float32 would change results."""

import ast
from collections.abc import Iterator
from typing import Any

from torchport.lint.guards import knows_mps
from torchport.lint.module import Module
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, destination, is_cpu, is_on_host, latest_value, method, receiver

_DTYPES = {"torch.float64", "torch.double", "torch.complex128", "torch.cdouble"}
_NUMPY_DOUBLES = {"zeros", "ones", "eye", "linspace", "random.rand", "random.randn", "random.random", "random.normal"}
_KEEPS_DTYPE = {"view", "reshape", "unsqueeze", "squeeze", "contiguous", "clone", "detach", "t", "permute", "transpose"}


@rule("TP013", "float64-on-device", ("float64", "double", "Double", "complex128", ".to(", ".cuda("), ast.Call)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """A float64 tensor is made on, or sent to, a device."""
    if (_is_sent(module, call) or _is_made_there(module, call)) and not knows_mps(module, call):
        yield Site(call, "mps has no float64. Use float32 there, or do this step on the CPU.")


def _dtypes(module: Module, call: ast.Call) -> list[str]:
    given = [argument(call, None, "dtype"), *(call.args if method(call) in ("to", "type") else ())]
    return [module.dotted(node) or "?" for node in given if node is not None and node is not destination(module, call)]


def _asks_for_float64(module: Module, call: ast.Call) -> bool:
    return (method(call) == "double" and not call.args) or not _DTYPES.isdisjoint(_dtypes(module, call))


def _goes_to_device(module: Module, call: ast.Call) -> bool:
    device = destination(module, call)
    if device is None or is_cpu(module, device):
        return method(call) == "cuda"
    code = module.code(device).lower()
    return "dev" in code or "cuda" in code or "mps" in code


def _is_sent(module: Module, call: ast.Call) -> bool:
    if method(call) not in ("to", "cuda") or not _goes_to_device(module, call) or _dtypes(module, call):
        return False
    return _is_float64(module, receiver(call))


def _is_float64(module: Module, node: Any, depth: int = 4) -> bool:
    while method(node) in _KEEPS_DTYPE and not module.callee(node):
        node = receiver(node)
    if isinstance(node, ast.Name):
        return depth > 0 and _is_float64(module, latest_value(module, node), depth - 1)
    if not isinstance(node, ast.Call) or _is_made_there(module, node):  # that is a finding of its own
        return False
    name = module.callee(node)
    if _asks_for_float64(module, node) or name == "torch.DoubleTensor":
        return True
    if name.startswith("numpy."):
        dtypes = _dtypes(module, node)
        plain = name.removeprefix("numpy.") in _NUMPY_DOUBLES and not dtypes and "np." not in module.code(node)[3:]
        return plain or dtypes == ["numpy.float64"]
    is_conversion = name in ("torch.from_numpy", "torch.tensor", "torch.as_tensor") and not _dtypes(module, node)
    return is_conversion and bool(node.args) and depth > 0 and _is_float64(module, node.args[0], depth - 1)


def _is_made_there(module: Module, call: ast.Call) -> bool:
    if not _asks_for_float64(module, call):
        return False
    if destination(module, call) is not None:
        return _goes_to_device(module, call)
    if module.callee(call):
        operand = call.args[0] if call.args and module.callee(call).endswith(("_like", "softmax", "sum")) else None
    else:
        operand = receiver(call) if method(call) else None
    if operand is None or is_on_host(module, operand):
        return False
    was_moved = method(operand) in ("to", "cuda") and _goes_to_device(module, operand)  # type: ignore[arg-type]
    return was_moved or getattr(module.scope(call), "name", "") == "forward"
