"""A kernel's `src`, which programs such as whisper edit to generate kernels."""

from __future__ import annotations

import ast
import hashlib
import inspect
import linecache
import re
import textwrap
from collections.abc import Callable
from typing import Any


def source_of(function: Callable[..., Any]) -> str:
    """Its text from `def` on."""
    try:
        text = textwrap.dedent(inspect.getsource(function))
    except OSError:
        raise ValueError(f"the Triton kernel {function.__name__} has no source. Define it in a file.") from None
    return text[match.start() :] if (match := re.search(r"^def\s", text, re.MULTILINE)) else text


def with_source(function: Callable[..., Any], source: str) -> Callable[..., Any]:
    """The function that `source` defines, among the same variables."""
    file = f"<{function.__name__}, edited {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    enclosing = inspect.getclosurevars(function).nonlocals
    defined: dict[str, Any] = {}
    scope = {**function.__globals__, **enclosing} if enclosing else function.__globals__
    exec(compile(ast.parse(source), file, "exec"), scope, defined)
    return next(filter(inspect.isfunction, defined.values()))
