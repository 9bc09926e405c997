"""`def f(device="cuda")` becomes `device=None`, and the function asks for the device when it is called."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

from torchport.lint.layout import own_line_indent, start_with_comments
from torchport.lint.module import Function, parameters
from torchport.lint.rewrite import CannotFix, Rewrite


def move_into_body(default: ast.expr, value: Callable[[Rewrite], str], rewrite: Rewrite) -> None:
    module = rewrite.module
    function = module.parent(module.parent(default))
    if not isinstance(function, Function):
        raise CannotFix("a parameter's default would choose the device at import")
    (parameter,) = (name for name, own in parameters(function) if own is default)
    name, body = parameter.arg, function.body[ast.get_docstring(function) is not None :]
    if not all(module.code(d).startswith(("staticmethod", "classmethod", "torch.")) for d in function.decorator_list):
        raise CannotFix("a decorator may read the default")
    if re.search(rf"\b{name} (is|==|!=|is not) None|\b(if|not) {name}:|\b{name} or ", module.code(function)):
        raise CannotFix(f"`{name}=None` already means something else")
    if not body or (margin := own_line_indent(module, body[0])) is None:
        raise CannotFix("the function's body does not start on a line of its own")
    rewrite.replace(default, "None")
    if parameter.annotation is not None:
        _admit_none(parameter.annotation, rewrite)
    inside = rewrite.at(body[0])
    step, start = margin[function.col_offset :], start_with_comments(module, body[0])
    rewrite.replace_span(start, start, f"{margin}if {name} is None:\n{margin}{step}{name} = {value(inside)}\n")


def _admit_none(annotation: Any, rewrite: Rewrite) -> None:
    aliases, code = rewrite.module.aliases, rewrite.module.code(annotation)
    if re.search(r"None|Optional|Any", code):
        return
    if isinstance(annotation, ast.Constant):
        rewrite.replace(annotation, f"{code[:-1]} | None{code[-1]}")
    elif "Optional" in aliases:
        rewrite.surround(annotation, "Optional[", "]")
    elif "annotations" in aliases or " | " in code:
        rewrite.surround(annotation, "", " | None")
    else:  # in quotes, any Python accepts it
        rewrite.replace(
            annotation, repr(f"{code} | None") if set(code) & set("\"'\n") else rewrite.quoted(f"{code} | None")
        )
