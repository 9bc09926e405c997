"""How a file is laid out, so that added lines look like its own."""

from __future__ import annotations

import ast
import re
from collections import Counter
from typing import Any

from torchport.lint.module import Module, first_line, last_line

_SEARCHED_LINES = 3000
_OTHER_PROCESS = ("writefile", "file", "python", "python3")


def own_line_indent(module: Module, statement: ast.stmt) -> str | None:
    """The indentation of a statement that shares its lines with no other."""
    start, end = module.span(statement)
    source = module.source
    before = module.text[source.line_starts[statement.lineno - 1] : start]
    after = source.line(last_line(statement))[end - source.line_starts[last_line(statement) - 1] :]
    continued = statement.lineno > 1 and source.line(statement.lineno - 1).endswith("\\")
    return None if before.strip() or continued or after.lstrip().startswith(";") else before


def indent_unit(module: Module, near: ast.AST | None = None) -> str:
    """The step of the block that holds `near`, else the file's most frequent one."""
    statement = module.statement(near) if near else None
    if statement and (step := _step(module, module.parent(statement), statement)):
        return step
    if "indent" not in module.memo:
        steps: Counter[str] = Counter()
        pending: list[Any] = list(module.tree.body)
        for outer in pending:
            if body := getattr(outer, "body", None) if first_line(outer) < _SEARCHED_LINES else None:
                steps[_step(module, outer, body[0])] += 1
                pending += body
        del steps[""]
        module.memo["indent"] = max(steps, key=steps.__getitem__, default="    ")
    return module.memo["indent"]


def _step(module: Module, outer: Any, inner: ast.stmt) -> str:
    if not isinstance(outer, ast.stmt) or not (indent := own_line_indent(module, inner)):
        return ""
    header = module.source.line(outer.lineno)
    return indent.removeprefix(header[: len(header) - len(header.lstrip())])


def quote_mark(module: Module) -> str:
    if "quote" not in module.memo:
        text = re.sub(r'(?s)""".*?"""|#[^\r\n]*', "", module.text)
        module.memo["quote"] = max("\"'", key=text.count)
    return module.memo["quote"]


def start_with_comments(module: Module, statement: ast.stmt) -> int:
    """The offset of a statement's first line, or of the comments directly above it."""
    line, source = first_line(statement), module.source
    while source.place(line).line > 1 and re.match(r"\s*#(?!!|.*coding[:=])", source.line(line - 1)):
        line -= 1
    return source.line_starts[line - 1]


def line_end(module: Module, statement: ast.stmt) -> int:
    """The offset after a statement and its comment."""
    line = last_line(statement)
    return module.source.line_starts[line - 1] + len(module.source.line(line))


def is_apart(module: Module, node: Any) -> bool:
    """Whether IPython runs the node apart from the notebook's other code, as under `%%timeit` or `%%writefile`."""
    return module.source.magic_at(node.lineno) in ("timeit", *_OTHER_PROCESS)


def can_see(module: Module, node: Any, binding: Any) -> bool:
    """Whether IPython lets `node` see a name that `binding` binds."""
    source = module.source
    if not is_apart(module, binding) and source.magic_at(node.lineno) not in _OTHER_PROCESS:
        return True
    return source.place(node.lineno).cell == source.place(binding.lineno).cell
