"""Building CUDA C++ needs NVIDIA's toolkit, and raises "CUDA_HOME environment variable is not set" without it."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.module import Module
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, is_constant, string

_CUDA_FILE = re.compile(r"""\.cu["']""")


@rule("TP022", "cuda-extension", ("load", "CUDAExtension"), ast.Call, may_apply=lambda text: "cpp_extension" in text)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """An extension is built from CUDA sources."""
    home, _, name = module.callee(call).rpartition(".")
    if home == "torch.utils.cpp_extension" and _needs_cuda(module, call, name) and not _is_on_request(module, call):
        yield Site(call, "This compiles CUDA C++, which needs NVIDIA's toolkit. Keep a plain PyTorch path beside it.")


def _is_on_request(module: Module, call: ast.Call) -> bool:
    """It is built only if an environment variable is set."""
    for child, branch in module.lineage(call):
        if isinstance(branch, ast.If) and child in branch.body:
            module.own_nodes(branch)
            if _needs_a_variable(module, branch.test):
                return True
    return False


def _needs_a_variable(module: Module, test: Any) -> bool:
    wanted = None
    if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq):
        test, wanted = test.left, string(test.comparators[0])
        if wanted is None:
            return False
    if isinstance(test, ast.Name) and len(values := module.values(test)) == 1:
        test = values[0]
    if module.callee(test) not in ("os.getenv", "os.environ.get"):
        return False
    default = argument(test, 1, "default")
    if default is None:
        return True
    return isinstance(default, ast.Constant) and (not default.value if wanted is None else default.value != wanted)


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
