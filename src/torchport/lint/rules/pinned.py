"""Pinning raises on a Mac up to torch 2.13 (https://github.com/pytorch/pytorch/issues/86060), and without a GPU.

`DataLoader(pin_memory=True)` is no finding: it warns, and goes on without pinning.
"""

import ast
import re
from collections.abc import Iterator

from torchport.lint.config import Config
from torchport.lint.guards import works_round_mps
from torchport.lint.module import Module
from torchport.lint.mps_table import RELEASES
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, is_constant, method

_FACTORY = re.compile(r"torch\.[a-z_]+")


@rule("TP020", "pinned-memory", ("pin_memory",), ast.Call)
def check(module: Module, call: ast.Call, config: Config) -> Iterator[Site]:
    """A tensor is put in pinned memory."""
    is_factory = _FACTORY.fullmatch(module.callee(call)) or method(call).startswith("new_")
    pins = method(call) == "pin_memory" or (is_factory and is_constant(argument(call, None, "pin_memory"), True))
    # A DataLoader calls a batch's own `pin_memory` only where pinning works.
    if not pins or getattr(module.scope(call), "name", "") == "pin_memory" or works_round_mps(module, call):
        return
    tests = [parent.test for _, parent in module.lineage(call) if isinstance(parent, ast.If | ast.IfExp)]
    asked = " ".join(module.code(test) for test in tests if call not in ast.walk(test)).lower()
    mac_can_pin = RELEASES.index(config.release) >= RELEASES.index("2.14")
    if not re.search(r"(?<![a-z])(?<!is_)pin", asked) and not (mac_can_pin and "accelerator" in asked):
        yield Site(call, "Pinning memory fails on a Mac up to torch 2.13, and without a GPU. Pin only for CUDA.")
