"""A checkpoint remembers its devices, and one saved on CUDA does not load without CUDA."""

import ast
import re
from collections.abc import Iterator
from functools import partial

from torchport.lint.module import Module
from torchport.lint.rewrite import Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, unpacks

# Bytes that this process has just made, input data, and the files beside a checkpoint that hold host tensors or none.
_NO_DEVICE_TENSORS = re.compile(
    r"BytesIO|(?<![a-z])(rng|random_states?|scheduler|scaler|sampler|metadata|vocab|training_args|corpus|dataset"
    r"|cached?_features|pixel_values|input_ids|inputs|labels|bbox|attention_mask)(?![a-z])",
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
    if file and _first_saves(module).get((module.scope(call), module.code(file)), call.lineno) < call.lineno:
        return False  # what this run has just saved is on this run's devices
    values = [file, *(module.values(file) if isinstance(file, ast.Name) else [])]
    names = [module.code(value) for value in (*values, *getattr(module.statement(call), "targets", ())) if value]
    return not any(map(_NO_DEVICE_TENSORS.search, names))


def _first_saves(module: Module) -> dict[tuple[ast.AST, str], int]:
    """The line at which each scope first saves to each file."""
    if "saves" not in module.memo:
        calls = (node for node in module.nodes_with(["save("]) if module.callee(node) == "torch.save")
        module.memo["saves"] = {
            (module.scope(call), module.code(file)): call.lineno
            for call in sorted(calls, key=module.span, reverse=True)
            if (file := argument(call, 1, "f"))
        }
    return module.memo["saves"]


def _fix(call: ast.Call, rewrite: Rewrite) -> None:
    # A plain device would also move, on CUDA, what was saved from the CPU.
    rewrite.append_argument(call, f"map_location={{{rewrite.quoted('cuda:0')}: str({rewrite.device(0)})}}")
