"""Pinning raises on a Mac up to torch 2.13 (https://github.com/pytorch/pytorch/issues/86060), and without a GPU.

`DataLoader(pin_memory=True)` is no finding: it warns, and goes on without pinning.
"""

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.config import Config
from torchport.lint.guards import works_round_mps
from torchport.lint.module import Module, path_of
from torchport.lint.mps_table import RELEASES
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, is_constant, method

_FACTORY = re.compile(r"torch\.[a-z_]+")


@rule("TP020", "pinned-memory", ("pin_memory",), ast.Call | ast.Attribute)
def check(module: Module, node: Any, config: Config) -> Iterator[Site]:
    """A tensor is put in pinned memory."""
    # A DataLoader calls a batch's own `pin_memory` only where pinning works.
    if (
        not _pins(module, node)
        or getattr(module.scope(node), "name", "") == "pin_memory"
        or works_round_mps(module, node)
    ):
        return
    tests = [parent.test for _, parent in module.lineage(node) if isinstance(parent, ast.If | ast.IfExp)]
    asked = " ".join(module.code(test) for test in tests if node not in ast.walk(test)).lower()
    mac_can_pin = RELEASES.index(config.release) >= RELEASES.index("2.14")
    if not re.search(r"(?<![a-z])(?<!is_)pin", asked) and not (mac_can_pin and "accelerator" in asked):
        yield Site(node, "Pinning memory fails on a Mac up to torch 2.13, and without a GPU. Pin only for CUDA.")


def _pins(module: Module, node: Any) -> bool:
    if isinstance(node, ast.Attribute):  # the method, as a function to be called later
        return node.attr == "pin_memory" and not module.is_called(node) and module.dotted(node.value) == "torch.Tensor"
    asked = argument(node, None, "pin_memory")
    if asked and all(is_constant(value, True) for value in (module.values(asked) if path_of(asked) else [asked])):
        return bool(_FACTORY.fullmatch(module.callee(node))) or method(node).startswith("new_")
    return method(node) == "pin_memory"
