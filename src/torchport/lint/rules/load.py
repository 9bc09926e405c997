"""A checkpoint remembers its devices, and one saved on CUDA does not load without CUDA."""

import ast
import re
from collections.abc import Iterator
from functools import partial

from torchport.lint.module import Module
from torchport.lint.rewrite import Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, targets, unpacks

# Bytes that this process has just made, and the files beside a checkpoint that hold host tensors or none.
_NO_DEVICE_TENSORS = re.compile(
    r"BytesIO|(?<![a-z])(rng|random_states?|scheduler|scaler|metadata|vocab|training_args|cached?_features)(?![a-z])",
    re.IGNORECASE,
)


@rule("TP011", "load-without-map-location", (".load(", ".load ("), ast.Call)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """`torch.load` has no `map_location`."""
    is_load = module.callee(call) in ("torch.load", "torch.serialization.load")
    if is_load and argument(call, 1, "map_location") is None and not unpacks(call) and _may_hold_cuda(module, call):
        message = "Without `map_location`, a checkpoint that was saved on CUDA fails to load elsewhere. Pass one."
        yield Site(call, message, partial(_fix, call))


def _may_hold_cuda(module: Module, call: ast.Call) -> bool:
    if re.search(r"XLA|TPU|HPU", getattr(module.enclosing(call, ast.ClassDef), "name", "")):
        return False
    file = argument(call, 0, "f")
    values = [file, *(module.values(file) if isinstance(file, ast.Name) else [])]
    names = [module.code(value) for value in values if value is not None] + targets(module.statement(call))
    return not any(map(_NO_DEVICE_TENSORS.search, names))


def _fix(call: ast.Call, rewrite: Rewrite) -> None:
    # A plain device would also move, on CUDA, what was saved from the CPU.
    rewrite.append_argument(call, f"map_location={{{rewrite.quoted('cuda:0')}: str({rewrite.device(0)})}}")
