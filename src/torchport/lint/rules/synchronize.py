"""`torch.cuda.synchronize()` raises without CUDA."""

import ast
from collections.abc import Iterator
from functools import partial

from torchport.lint.layout import own_line_indent
from torchport.lint.module import Module
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.rule import Site, rule


@rule("TP008", "cuda-synchronize", ("synchronize",), ast.Call)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """The program waits for CUDA by name."""
    if module.callee(call) == "torch.cuda.synchronize":
        message = "`torch.cuda.synchronize()` fails without CUDA. On mps, call `torch.mps.synchronize()`."
        yield Site(call, message, partial(_fix, call))


def _fix(call: ast.Call, rewrite: Rewrite) -> None:
    if _wait_for_any_accelerator(call, rewrite):
        return
    try:
        statement, margin = only_with_cuda(call, rewrite)
    except CannotFix:
        if call.args or call.keywords or rewrite.surroundings.oldest < (2, 4):
            raise
        rewrite.replace(call.func, f"{rewrite.torch}.get_device_module({rewrite.device()}).synchronize")
    else:
        rewrite.append_lines(statement, rewrite.spelling.or_wait_for_mps(margin))


def _wait_for_any_accelerator(call: ast.Call, rewrite: Rewrite) -> bool:
    """A file that uses torch.accelerator may run on xpu, where a wait for CUDA or mps would do nothing."""
    module, statement = rewrite.module, rewrite.module.parent(call)
    uses = (module.dotted(node) == "torch.accelerator" for node in module.nodes_with([".accelerator"]))
    if call.args or call.keywords or rewrite.surroundings.oldest < (2, 6) or not any(uses):
        return False
    if not isinstance(statement, ast.Expr) or (margin := own_line_indent(module, statement)) is None:
        return False
    accelerator, indent = f"{rewrite.torch}.accelerator", margin + rewrite.spelling.indent
    rewrite.replace(statement, f"if {accelerator}.is_available():\n{indent}{accelerator}.synchronize()")
    return True


def only_with_cuda(call: ast.Call, rewrite: Rewrite) -> tuple[ast.stmt, str]:
    """Put a call that is a statement under `if torch.cuda.is_available():`. Returns it and its indentation."""
    statement, spelling = rewrite.module.parent(call), rewrite.spelling
    if not isinstance(statement, ast.Expr) or (margin := own_line_indent(rewrite.module, statement)) is None:
        raise CannotFix("the call does not stand on a line of its own")
    rewrite.surround(statement, f"if {spelling.has_cuda}:\n{margin}{spelling.indent}", "")
    return statement, margin
