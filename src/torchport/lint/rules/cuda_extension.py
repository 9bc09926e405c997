"""Building CUDA C++ needs NVIDIA's toolkit, and raises "CUDA_HOME environment variable is not set" without it."""

import ast
import re
from collections.abc import Iterator

from torchport.lint.module import Module
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, is_constant

_CUDA_FILE = re.compile(r"""\.cu["']""")


@rule("TP022", "cuda-extension", ("load", "CUDAExtension"), ast.Call, may_apply=lambda text: "cpp_extension" in text)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """An extension is built from CUDA sources."""
    home, _, name = module.callee(call).rpartition(".")
    if home == "torch.utils.cpp_extension" and _needs_cuda(module, call, name):
        yield Site(call, "This compiles CUDA C++, which needs NVIDIA's toolkit. Keep a plain PyTorch path beside it.")


def _needs_cuda(module: Module, call: ast.Call, name: str) -> bool:
    if name == "CUDAExtension" or is_constant(argument(call, None, "with_cuda"), True):
        return True
    if name == "load_inline":
        sources = argument(call, 2, "cuda_sources")
        return sources is not None and not is_constant(sources, None, "") and getattr(sources, "elts", True) != []
    sources = argument(call, 1, "sources") if name == "load" else None
    if sources is None:
        return False
    variables = (node for node in ast.walk(sources) if isinstance(node, ast.Name))
    # A list that only grows by CUDA files under a condition has another first value.
    values = [sources, *(module.values(variable)[0] for variable in variables)]
    return any(value and _CUDA_FILE.search(module.code(value)) for value in values)
