"""Without CUDA, `x.cuda()` and `device="cuda"` raise "Torch not compiled with CUDA enabled"."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torchport.lint.checks import MPS_WORD
from torchport.lint.device_default import move_into_body
from torchport.lint.module import Module, last_name, path_of
from torchport.lint.names import reads_of
from torchport.lint.nearby_device import Nearby, nearby_device
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.spelling import BEFORE_CUDA
from torchport.lint.uses import is_unused_default, use_of
from torchport.lint.values import argument, cuda_name, keyword, method, option_name, receiver, string, targets, unpacks

_CUDA_KEYWORDS = {None, "device", "device_id", "non_blocking", "memory_format"}
_NO_PARAMETERS = re.compile(
    r"torch\.nn\.((?!Adaptive|Linear)\w+Loss|(Log)?(Softmax|Sigmoid)|(Leaky)?ReLU|Tanh|\w*Pool\dd|Upsampl\w+"
    r"|CosineSimilarity|PairwiseDistance)"
)
_NEXT_STEP = "Use a tensor's .device, or choose among CUDA, mps and the CPU."


@rule("TP001", "cuda-placement", ("cuda",), ast.Call | ast.Constant | ast.JoinedStr | ast.BinOp | ast.Attribute)
def check(module: Module, node: Any, _config: object) -> Iterator[Site]:
    """A tensor or module is placed on CUDA by name."""
    if method(node) == "cuda":
        other_framework = "paddle" in module.aliases and "import torch" not in module.text
        if not other_framework and all(entry.arg in _CUDA_KEYWORDS for entry in node.keywords):
            message = f"`.cuda()` fails without CUDA. {_NEXT_STEP}"
            yield Site(node, message, partial(_fix_call, node), is_harmless=_holds_no_tensor(module, receiver(node)))
    elif _is_unbound_cuda(module, node):
        yield Site(node, f"`.cuda()` fails without CUDA. {_NEXT_STEP}")
    elif cuda_name(node) and (use := use_of(module, node)) and not _is_last_resort(module, node):
        if is_unused_default(module, node) or _offers_mps(module, node):
            return
        # A setting may be overridden or fall back to the CPU, even in another file.
        problem = "This device is always CUDA" if use == "device" else "This setting asks for CUDA, which a Mac lacks"
        yield Site(node, f"{problem}. {_NEXT_STEP}", partial(_fix_name, node, use))
    elif module.callee(node) == "torch.cuda.current_device" and (use := use_of(module, node)):
        fix = partial(_fix_current_device, node) if use == "device" else None
        yield Site(node, f"The current CUDA device does not exist without CUDA. {_NEXT_STEP}", fix)


def _holds_no_tensor(module: Module, moved: Any) -> bool:
    """A loss or an activation has nothing to move."""
    if not (path := path_of(moved)):
        return _is_without_weights(module, moved)
    key = ("holds no tensor", path, *module.definitions(moved)[:1])
    if key not in module.memo:
        made = [v for v in module.values(moved) if not (method(v) == "cuda" and path_of(receiver(v)) == path)]
        module.memo[key] = bool(made) and all(_is_without_weights(module, value) for value in made)
    return module.memo[key]


def _is_without_weights(module: Module, call: Any) -> bool:
    if not _NO_PARAMETERS.fullmatch(name := module.callee(call)) or unpacks(call):
        return False
    takes_weights = name.endswith("Loss") and any(not isinstance(given, ast.Constant) for given in call.args)
    return not takes_weights and not any("weight" in entry.arg for entry in call.keywords)


def _is_unbound_cuda(module: Module, node: Any) -> bool:
    """`torch.Tensor.cuda`, `methodcaller("cuda")` or `f = x.cuda`, as a function to be called later."""
    if isinstance(node, ast.Call):
        if path_of(node.func) == "getattr":
            return len(node.args) == 2 and string(node.args[1]) == "cuda" and module.is_called(node)
        return last_name(node.func) == "methodcaller" and string(argument(node, 0, "name")) == "cuda"
    if not (isinstance(node, ast.Attribute) and node.attr == "cuda" and isinstance(node.ctx, ast.Load)):
        return False
    parent = module.parent(node)
    if isinstance(parent, ast.Compare | ast.Attribute) or module.is_called(node):
        return False
    reads = (read for name in targets(parent) if name.isidentifier() for read in reads_of(module, parent, name))
    is_unbound = module.dotted(node.value) in ("torch.Tensor", "torch.nn.Module")
    return is_unbound or any(map(module.is_called, reads))


def _is_last_resort(module: Module, node: ast.AST) -> bool:
    """CUDA is named only after mps, or whatever accelerator there is, was asked for."""
    choice = module.enclosing(node, ast.IfExp | ast.BoolOp | ast.If)
    if isinstance(choice, ast.BoolOp):
        return "accelerator" in module.code(choice.values[0])
    while isinstance(choice, ast.If) and getattr(module.parent(choice), "orelse", None) == [choice]:
        choice = module.parent(choice)
    tests = (part.test for part in ast.walk(choice) if isinstance(part, ast.If | ast.IfExp)) if choice else ()
    return any(MPS_WORD.search(module.code(test)) for test in tests)


def _offers_mps(module: Module, default: ast.AST) -> bool:
    """The option's choices show that the program is ported."""
    call = module.enclosing(default, ast.Call)
    choices = keyword(call, "choices") if option_name(call) else None
    return choices is not None and bool(MPS_WORD.search(module.code(choices)))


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
    elif not cuda_name(index) and nearby_device(module, call) != Nearby(path_of(index), True):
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
    if _can_choose_in_place(node, call if is_torch_device else None, rewrite):
        spelling = rewrite.spelling._replace(quote="'" if "'" in module.code(node)[:2] else '"')
        rewrite.surround(node, "", f" if {spelling.has_cuda} else {spelling.without_cuda}")
    elif is_torch_device and node in (argument(call, 0, "type"), argument(call, 0, "device")):
        if unpacks(call):
            raise CannotFix("its arguments are unpacked")
        if (given := argument(call, 1, "index")) is not None:
            _first_gpu_only(getattr(given, "value", None))
            if "cuda" in (index := module.code(given)):
                raise CannotFix("its index comes from CUDA")
        is_passed_on = use_of(module, call) == "device"
        _replace(call, lambda at: at.device(index) if is_passed_on else at.machine(index), rewrite)
    elif use == "device" and not (is_torch_device and argument(call, 1, "index")):
        rewrite.replace(node, rewrite.machine(index) if is_torch_device else rewrite.device(index))
    else:
        _replace(node, lambda at: f"{at.machine()}.type" if index is None else f"str({at.machine(index)})", rewrite)


def _can_choose_in_place(node: ast.expr, device_call: Any, rewrite: Rewrite) -> bool:
    """`device = "cuda"` at the top of a script needs no helper."""
    module, surroundings = rewrite.module, rewrite.surroundings
    statement = module.statement(node)
    if surroundings.held or surroundings.is_imported or surroundings.mentions(BEFORE_CUDA):
        return False
    if module.parent(statement) is not module.tree or not targets(statement) or surroundings.oldest < (1, 12):
        return False
    is_whole = statement.value is node or (
        statement.value is device_call and device_call.args == [node] and not device_call.keywords
    )
    return is_whole and any(
        other.lineno < node.lineno and "import torch" in module.code(other) for other in module.imports
    )


def _replace(node: Any, value: Callable[[Rewrite], str], rewrite: Rewrite) -> None:
    if isinstance(rewrite.module.parent(node), ast.arguments):
        move_into_body(node, value, rewrite)
    else:
        rewrite.replace(node, value(rewrite))


def _fix_current_device(call: ast.Call, rewrite: Rewrite) -> None:
    if rewrite.module.callee(rewrite.module.enclosing(call, ast.Call)) == "torch.device":
        raise CannotFix("the device keeps the index of the GPU that is current now")
    rewrite.replace(call, rewrite.device())
