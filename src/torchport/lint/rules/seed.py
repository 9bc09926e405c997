"""`torch.cuda.manual_seed` silently seeds nothing on other devices. `torch.manual_seed` seeds them all."""

import ast
from collections.abc import Iterator
from functools import partial

from torchport.lint.guards import knows_mps
from torchport.lint.layout import own_line_indent
from torchport.lint.module import Module
from torchport.lint.rewrite import Rewrite
from torchport.lint.rule import Site, rule

_FOR_CUDA = {"torch.cuda.manual_seed", "torch.cuda.manual_seed_all"}
_FOR_ALL = {"torch.manual_seed", "torch.random.manual_seed"}


@rule("TP010", "cuda-seed", ("manual_seed",), ast.Call)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """Only CUDA's random numbers are seeded."""
    if (name := module.callee(call)) not in _FOR_CUDA or _is_one_of_two(module, call) or knows_mps(module, call):
        return
    if module.scope(call) not in _scopes_that_seed_all(module):
        message = f"`{name}()` seeds nothing on other devices. `torch.manual_seed()` seeds every device."
        yield Site(call, message, partial(_fix, call))


def _scopes_that_seed_all(module: Module) -> set[ast.AST]:
    if "seeded" not in module.memo:
        words = ["manual_seed", *(alias for alias, target in module.aliases.items() if target in _FOR_ALL)]
        calls = (node for node in module.nodes_with(words) if module.callee(node) in _FOR_ALL)
        module.memo["seeded"] = set(map(module.scope, calls))
    return module.memo["seeded"]


def _is_one_of_two(module: Module, call: ast.Call) -> bool:
    """It is the last resort of a chain that seeds other backends too."""
    branch = module.parent(module.statement(call))
    return isinstance(branch, ast.If) and module.code(branch).count("manual_seed") > 1 and bool(branch.orelse)


def _fix(call: ast.Call, rewrite: Rewrite) -> None:
    rewrite.require_moving()
    # On CUDA, `torch.manual_seed` would reseed the CPU as well.
    module, spelling = rewrite.module, rewrite.spelling
    statement, seed_all = module.parent(call), f"{spelling.torch}.manual_seed"
    is_one_line = isinstance(statement, ast.Expr) and call.lineno == call.end_lineno
    if not is_one_line or (indent := own_line_indent(module, statement)) is None:
        rewrite.surround(call.func, "(", f" if {spelling.has_cuda} else {seed_all})")
        return
    inner, arguments = f"\n{indent}{spelling.indent}", module.code(call).removeprefix(module.code(call.func))
    rewrite.surround(statement, f"if {spelling.has_cuda}:{inner}", "")
    rewrite.append_lines(statement, f"\n{indent}else:{inner}{seed_all}{arguments}")
