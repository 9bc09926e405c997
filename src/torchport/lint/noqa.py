"""`# noqa` comments."""

from __future__ import annotations

import ast
import contextlib
import io
import re
import tokenize
from typing import Any

from torchport.lint.module import Module

_CODES = r"(?::\s*(?P<codes>[A-Z]+[0-9]+(?:[\s,]+[A-Z]+[0-9]+)*))?"
_LINE = re.compile(r"#\s*noqa\b" + _CODES, re.IGNORECASE)
_FILE = re.compile(r"#\s*torchport:\s*noqa\b" + _CODES, re.IGNORECASE)


def is_silenced(module: Module, node: Any, code: str) -> bool:
    """By a comment on the node's lines, on the first or last line of its statement, or for the whole file."""
    statement = module.statement(node)
    lines = {statement.lineno}
    if not hasattr(statement, "body"):
        lines.add(statement.end_lineno)
    if not isinstance(node, ast.stmt):
        lines.update(range(node.lineno, node.end_lineno + 1))
    # Tokenizing takes longer than parsing, so it waits for a line that may count.
    if not module.mentions(_FILE) and not any(_LINE.search(module.source.line(line)) for line in lines):
        return False
    matches = (match for line in (0, *lines) for match in _comments(module).get(line, []))
    return any(not match["codes"] or code in re.findall(r"\w+", match["codes"].upper()) for match in matches)


def _comments(module: Module) -> dict[int, list[re.Match[str]]]:
    """Line 0 holds those for the whole file."""
    if "noqa" not in module.memo:
        found = module.memo["noqa"] = {}
        with contextlib.suppress(tokenize.TokenError, SyntaxError):
            for token in tokenize.generate_tokens(io.StringIO(module.text, newline=None).readline):
                if token.type == tokenize.COMMENT:
                    found.setdefault(0, []).extend(_FILE.finditer(token.string))
                    found.setdefault(token.start[0], []).extend(_LINE.finditer(token.string))
    return module.memo["noqa"]
