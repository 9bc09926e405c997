"""Without CUDA, `x.cuda()` and `device="cuda"` raise "Torch not compiled with CUDA enabled"."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.checks import MPS_WORD
from torchport.lint.module import Module, last_name, path_of
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.uses import use_of
from torchport.lint.values import argument, cuda_name, keyword, method, option_name, receiver, string, unpacks

_CUDA_KEYWORDS = {None, "device", "device_id", "non_blocking", "memory_format"}
_NEXT_STEP = "Take the device from torch.accelerator or from a tensor's .device."


@rule("TP001", "cuda-placement", ("cuda",), ast.Call | ast.Constant | ast.JoinedStr | ast.BinOp | ast.Attribute)
def check(module: Module, node: Any, _config: object) -> Iterator[Site]:
    """A tensor or module is placed on CUDA by name."""
    if method(node) == "cuda":
        other_framework = "paddle" in module.aliases and "import torch" not in module.text
        if not other_framework and all(entry.arg in _CUDA_KEYWORDS for entry in node.keywords):
            yield Site(node, f"`.cuda()` fails without CUDA. {_NEXT_STEP}", partial(_fix_call, node))
    elif _is_unbound_cuda(module, node):
        yield Site(node, f"`.cuda()` fails without CUDA. {_NEXT_STEP}")
    elif cuda_name(node) and (use := use_of(module, node)) and not _is_last_resort(module, node):
        yield Site(node, f"This device is always CUDA. {_NEXT_STEP}", partial(_fix_name, node, use))
    elif module.callee(node) == "torch.cuda.current_device" and (use := use_of(module, node)):
        fix = partial(_fix_current_device, node) if use == "device" else None
        yield Site(node, f"The current CUDA device does not exist without CUDA. {_NEXT_STEP}", fix)


def _is_unbound_cuda(module: Module, node: Any) -> bool:
    """`torch.Tensor.cuda` or `methodcaller("cuda")`, as a function to be called later."""
    if isinstance(node, ast.Call):
        return last_name(node.func) == "methodcaller" and string(argument(node, 0, "name")) == "cuda"
    if not (isinstance(node, ast.Attribute) and node.attr == "cuda" and isinstance(node.ctx, ast.Load)):
        return False
    parent = module.parent(node)
    is_called_or_compared = isinstance(parent, ast.Compare) or getattr(parent, "func", None) is node
    return module.dotted(node.value) in ("torch.Tensor", "torch.nn.Module") and not is_called_or_compared


def _is_last_resort(module: Module, node: ast.AST) -> bool:
    """CUDA is named only after mps, or whatever accelerator there is, was asked for."""
    choice = module.enclosing(node, ast.IfExp | ast.BoolOp | ast.If)
    if isinstance(choice, ast.BoolOp):
        return "accelerator" in module.code(choice.values[0])
    while isinstance(choice, ast.If) and getattr(module.parent(choice), "orelse", None) == [choice]:
        choice = module.parent(choice)
    tests = (part.test for part in ast.walk(choice) if isinstance(part, ast.If | ast.IfExp)) if choice else ()
    return any(MPS_WORD.search(module.code(test)) for test in tests)


def _first_gpu_only(index: object) -> None:
    if isinstance(index, int) and index != 0:
        raise CannotFix("it names a second GPU, which a Mac does not have")


def _fix_call(call: ast.Call, rewrite: Rewrite) -> None:
    if unpacks(call) or len(call.args) > 1 or keyword(call, "device_id"):
        raise CannotFix("its arguments may not suit `.to()`")
    module = rewrite.module
    in_load = module.enclosing(call, ast.Lambda) and re.search(
        r"load|map_location", module.code(module.statement(call))
    )
    if in_load or "storage" in module.code(receiver(call)).lower():
        raise CannotFix("a storage's `.to()` takes other arguments")
    rewrite.rename(call.func, "to")  # type: ignore[arg-type]
    index = argument(call, 0, "device")
    if index is None:
        rewrite.prepend_argument(call, rewrite.device())
    elif method(index) == "get_device" and path_of(receiver(index)):
        rewrite.replace(index, f"{path_of(receiver(index))}.device")
    elif not cuda_name(index):
        _first_gpu_only(getattr(index, "value", None))
        rewrite.surround(index, f"{rewrite.helper}(", ")")


def _index_code(module: Module, index: int | ast.expr | None) -> object:
    _first_gpu_only(index)
    if not isinstance(index, ast.expr):
        return index
    if isinstance(index, ast.Tuple | ast.Starred):
        raise CannotFix("the index is formatted from a tuple")
    return f"int({ast.unparse(index)})"


def _fix_name(node: Any, use: str, rewrite: Rewrite) -> None:
    module, name = rewrite.module, cuda_name(node)
    assert name is not None
    index, call = _index_code(module, name.ordinal), module.enclosing(node, ast.Call)
    if option_name(call) and keyword(call, "choices"):
        raise CannotFix("the option has a fixed list of choices")
    is_torch_device = module.callee(call) == "torch.device"
    if is_torch_device and node in (argument(call, 0, "type"), argument(call, 0, "device")):
        if unpacks(call):
            raise CannotFix("its arguments are unpacked")
        if (given := argument(call, 1, "index")) is not None:
            _first_gpu_only(getattr(given, "value", None))
            if "cuda" in (index := module.code(given)):
                raise CannotFix("its index comes from CUDA")
        rewrite.replace(call, rewrite.device(index))
    elif use == "device" and not (is_torch_device and argument(call, 1, "index")):
        rewrite.replace(node, rewrite.device(index))
    else:
        rewrite.replace(node, f"{rewrite.device()}.type" if index is None else f"str({rewrite.device(index)})")


def _fix_current_device(call: ast.Call, rewrite: Rewrite) -> None:
    if rewrite.module.callee(rewrite.module.enclosing(call, ast.Call)) == "torch.device":
        raise CannotFix("the device keeps the index of the GPU that is current now")
    rewrite.replace(call, rewrite.device())
