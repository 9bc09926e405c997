"""These packages cannot be installed, or not imported, without CUDA; the file then fails before its first line."""

import ast
import re
from collections.abc import Iterator

from torchport.catalog import BY_IMPORT_NAME
from torchport.lint.module import Module
from torchport.lint.rule import Site, rule

_PACKAGES = "|".join(re.escape(name) for name, package in BY_IMPORT_NAME.items() if package.needs_cuda)
_CUDA_ONLY = re.compile(rf"({_PACKAGES}|\w+_cuda)(?:\.|$)")  # a compiled extension is usually named so


@rule("TP016", "cuda-only-import", ("import",), ast.Import | ast.ImportFrom)
def check(module: Module, statement: ast.Import | ast.ImportFrom, _config: object) -> Iterator[Site]:
    """A package that needs CUDA is always imported."""
    if module.parent(statement) is not module.tree or getattr(statement, "level", None):
        return  # inside `try`, `if` or a function, the import is optional
    for name in [statement.module] if isinstance(statement, ast.ImportFrom) else [a.name for a in statement.names]:
        if match := _CUDA_ONLY.match(name or ""):
            yield Site(statement, f"`{match[1]}` needs CUDA. Import it only where it is used, or with a fallback.")
            return
