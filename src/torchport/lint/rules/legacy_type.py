"""`torch.cuda.FloatTensor` raises without CUDA, and `torch.mps.FloatTensor` does not exist."""

import ast
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.module import Module
from torchport.lint.rule import Site, rule
from torchport.lint.tensor_types import fix_type
from torchport.lint.values import LEGACY_TYPE, is_annotation, string


def name_of(module: Module, node: ast.AST) -> str:
    name = string(node) or module.dotted(node)
    return name if LEGACY_TYPE.fullmatch(name) else ""


@rule("TP006", "legacy-tensor-type", ("cuda.", "mps."), ast.Attribute | ast.Name | ast.Constant)
def check(module: Module, node: Any, _config: object) -> Iterator[Site]:
    """A tensor type that names a device, such as `torch.cuda.FloatTensor`."""
    if (name := name_of(module, node)) and not is_annotation(module, node):
        message = f"`{name}` ties a dtype to one device. Pass `dtype=` and `device=` instead."
        yield Site(node, message, partial(fix_type, node))
