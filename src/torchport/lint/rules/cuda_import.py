"""These packages cannot be installed, or not imported, without CUDA; the file then fails before its first line."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.module import Module
from torchport.lint.rule import Site, rule

_CUDA_ONLY = re.compile(
    r"(apex|amp_C|causal_conv1d|cuda|cudf|cuml|cupy|cupyx|deep_gemm|flash_attn|flash_attn_interface|flashinfer"
    r"|mamba_ssm|nvidia\.dali|pycuda|tensorrt|tinycudann|torch_tensorrt|transformer_engine|triton|xformers|\w+_cuda)"
    r"(?:\.|$)"
)


@rule("TP016", "cuda-only-import", ("import",), ast.Import | ast.ImportFrom)
def check(module: Module, statement: Any, _config: object) -> Iterator[Site]:
    """A package that needs CUDA is always imported."""
    if module.parent(statement) is not module.tree or getattr(statement, "level", None):
        return  # inside `try`, `if` or a function, the import is optional
    for name in [statement.module] if isinstance(statement, ast.ImportFrom) else [a.name for a in statement.names]:
        if match := _CUDA_ONLY.match(name or ""):
            yield Site(statement, f"`{match[1]}` needs CUDA. Import it only where it is used, or with a fallback.")
            return
