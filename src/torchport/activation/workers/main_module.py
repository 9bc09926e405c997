"""What the program's source says about the place where it starts a worker."""

from __future__ import annotations

import ast
import functools
import linecache
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from types import FrameType

_SUBMITS = re.compile(r"submit|(apply|map|starmap)(_async)?|imap(_unordered)?")


def frames() -> Iterator[FrameType]:
    """This thread's and the main thread's, because a pool replaces its workers from a thread of its own."""
    tops = sys._current_frames()
    for thread in dict.fromkeys((threading.get_ident(), threading.main_thread().ident)):
        frame = tops.get(thread or 0)
        while frame is not None:
            yield frame
            frame = frame.f_back


def can_be_left_behind(needs_main: bool) -> bool:
    """Whether a spawned worker, which imports the main module again, finds its code and does not rerun the program."""
    main = sys.modules["__main__"]
    name = getattr(getattr(main, "__spec__", None), "name", "")
    file = getattr(main, "__file__", None)
    if file is None or name.rpartition(".")[2] == "__main__":  # multiprocessing does not import these
        return not needs_main
    top_level = [each for each in frames() if each.f_globals is vars(main) and each.f_code.co_name == "<module>"]
    return all(map(_is_guarded, top_level))


def _is_guarded(frame: FrameType) -> bool:
    return any(
        isinstance(node, ast.If) and _holds(node, frame.f_lineno) and "__name__" in ast.unparse(node.test)
        for node in ast.walk(_tree(frame.f_code.co_filename))
    )


def submitted(frame: FrameType) -> Iterator[ast.expr]:
    """The arguments of each call such as `pool.map(...)` in the function, class or script that `frame` is running."""
    tree = _tree(frame.f_code.co_filename)
    definitions: tuple[type[ast.stmt], ...] = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    around = [node for node in tree.body if isinstance(node, definitions) and _holds(node, frame.f_lineno)]
    for statement in around or [node for node in tree.body if not isinstance(node, definitions)]:
        for node in ast.walk(statement):
            if isinstance(node, ast.Call) and _SUBMITS.fullmatch(getattr(node.func, "attr", "")):
                yield from (*node.args, *(keyword.value for keyword in node.keywords))


def _holds(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


@functools.lru_cache(16)
def _tree(file: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has given the program's own warnings
            return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])
