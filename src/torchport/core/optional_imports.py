"""Telling an import or a name that a program needs from one that only asks whether it is there."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import FrameType

from torchport.core.callers import package_of

IMPORT_ERRORS = frozenset({"ImportError", "ModuleNotFoundError"})
_ANY_ERROR = frozenset({"Exception", "BaseException"})
_EXITS = frozenset({"exit", "_exit", "quit"})
_CACHED_SOURCES = 8


def is_guarded(frame: FrameType, errors: frozenset[str]) -> bool:
    """Whether the program would catch one of `errors` raised in `frame`, and carry on."""
    return guard_of(frame, errors) is not None


def guard_of(frame: FrameType, errors: frozenset[str]) -> FrameType | None:
    """The frame that would catch one of `errors` raised in `frame`, and carry on.

    `except Exception` counts only close by: in that frame, or around the import of its module from the same package.
    Further out it is a test runner or a main loop, so there a handler must name the error.
    """
    package, close_by = package_of(frame), True
    for each in _outwards(frame):
        close_by = close_by and package_of(each) == package
        if (close_by or errors.intersection(each.f_code.co_names)) and _handles(each, errors, close_by):
            return each
        close_by = close_by and each.f_code.co_name == "<module>" and package != "__main__"
    return None


def handles_by_name(frame: FrameType, error: str) -> bool:
    """Whether `frame` itself has a handler that names `error` around its current line, and carries on after it."""
    return error in frame.f_code.co_names and _handles(frame, frozenset({error}), broadly=False)


def handles_here(frame: FrameType, error: str) -> bool:
    """Likewise, but `except Exception` counts too."""
    return _handles(frame, frozenset({error}), broadly=True)


def is_import_machinery(frame: FrameType) -> bool:
    return package_of(frame) in ("importlib", "_frozen_importlib", "_frozen_importlib_external")


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        if not is_import_machinery(frame) and package_of(frame) not in ("torchport", "runpy"):
            yield frame
        frame = frame.f_back


def _handles(frame: FrameType, errors: frozenset[str], broadly: bool) -> bool:
    tree = tree_of(frame)
    if tree is None:  # code from `exec` or stdin: naming the error is the only sign left
        return bool(errors.intersection(frame.f_code.co_names))
    caught = errors | _ANY_ERROR if broadly else errors
    for node in reversed(enclosing(tree, frame.f_lineno)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            break
        if isinstance(node, ast.With) and _covers(node.body, frame.f_lineno):
            calls = [item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call)]
            if any(_last_name(call.func) == "suppress" and caught & _names(call) for call in calls):
                return True
        if isinstance(node, ast.Try) and _covers(node.body, frame.f_lineno):
            for handler in node.handlers:
                names = {"BaseException"} if handler.type is None else _names(handler.type)
                if names & (errors | _ANY_ERROR):
                    if names & caught and not _gives_up(handler):
                        return True
                    break
    return False


def tree_of(frame: FrameType) -> ast.Module | None:
    """The syntax tree of the file that `frame` runs, if its source can be had."""
    return _parse(_source(frame))


def _source(frame: FrameType) -> str:
    file = frame.f_code.co_filename
    if file == "<string>" and frame.f_back is None and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return "".join(linecache.getlines(file, frame.f_globals))


@functools.lru_cache(_CACHED_SOURCES)
def _parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has given the file's own warnings already
            return ast.parse(source) if source else None
    except (SyntaxError, ValueError, RecursionError):
        return None


def enclosing(node: ast.AST, line: int) -> list[ast.AST]:
    """The statements around a line, outermost first."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.match_case) and _covers(child.body, line):
            return enclosing(child, line)
        if isinstance(child, ast.stmt | ast.ExceptHandler) and child.lineno <= line <= (child.end_lineno or 0):
            return [child, *enclosing(child, line)]
    return []


def _covers(body: list[ast.stmt], line: int) -> bool:
    return body[0].lineno <= line <= (body[-1].end_lineno or 0)


def _last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _names(node: ast.AST) -> set[str]:
    return {_last_name(each) for each in ast.walk(node)}


def _gives_up(handler: ast.ExceptHandler) -> bool:
    """Whether a handler can only stop, as in `raise ImportError("please install flash-attn")`."""
    if any(isinstance(node, ast.Return | ast.Continue | ast.Break) for node in ast.walk(handler)):
        return False
    last = handler.body[-1]
    if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call):
        return _last_name(last.value.func) in _EXITS
    if isinstance(last, ast.Assert):
        return isinstance(last.test, ast.Constant) and not last.test.value
    return isinstance(last, ast.Raise)
