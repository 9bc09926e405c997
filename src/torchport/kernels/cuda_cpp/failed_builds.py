"""Leading a program to its own torch path when its extension cannot be built.

A program that handles the error gets it. Otherwise `load` returns a placeholder, if the program's text shows that it
can go on: the questions about CUDA that lead to the extension are answered with the real device from then on.
"""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torchport.core.callers import package_of
from torchport.core.optional_imports import enclosing, is_import_machinery, tree_of
from torchport.core.runtime import Runtime
from torchport.kernels.policy import extension_questions
from torchport.kernels.questions import Branch, Code, branches_in, last_name, names_a_device, operands_of, value_on_cuda
from torchport.kernels.unbuilt import Unbuilt


def go_on_without(runtime: Runtime, name: str, error: Exception) -> Unbuilt | None:
    """None if the error must be raised."""
    unbuilt = Unbuilt(name, error)
    for frame, tree in _program_frames():
        around = enclosing(tree, frame.f_lineno)
        if any(_handles_errors(statement, frame.f_lineno) for statement in around):
            return None
        if lines := _leave_branch(frame, tree) or _branches_that_use(frame, around, unbuilt):
            runtime.tell_real_device(frame.f_globals, lines)
            what = f"the CUDA extension {name!r}, which was not built"
            runtime.events.substitution(what, "the portable branches beside it", "slower", "kernel-branch").hit()
            return unbuilt
    return None


def _program_frames() -> Iterator[tuple[FrameType, ast.Module]]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        is_ours = package_of(frame) in ("torch", "torchport") or is_import_machinery(frame)
        if not is_ours and (tree := tree_of(frame)):
            yield frame, tree
        frame = frame.f_back


def _handles_errors(statement: ast.AST, line: int) -> bool:
    if isinstance(statement, ast.With):
        return any(last_name(item.context_expr) in ("suppress", "raises") for item in statement.items)
    if not isinstance(statement, ast.Try) or not _holds(statement.body, line):
        return False
    catching = (each for each in statement.handlers if each.type is None or _covers_our_error(each.type))
    return any(not isinstance(handler.body[-1], ast.Raise) for handler in catching)


def _covers_our_error(caught: ast.expr) -> bool:
    names = set(map(last_name, ast.walk(caught)))
    return not names.isdisjoint({"BaseException", "Exception", "RuntimeError", "NotImplementedError"})


def _branches_that_use(frame: FrameType, around: list[ast.AST], unbuilt: Unbuilt) -> frozenset[int]:
    """For `ext = load(...)` at the top of a module."""
    if frame.f_code.co_name != "<module>" or not around or not isinstance(assignment := around[-1], ast.Assign):
        return frozenset()
    afterwards = {**frame.f_globals, last_name(assignment.targets[0]): unbuilt}
    file = frame.f_code.co_filename
    return extension_questions(file, afterwards) - extension_questions(file, frame.f_globals)


def _leave_branch(frame: FrameType, tree: ast.Module) -> frozenset[int]:
    """For `if x.is_cuda and load_plugin():`, and for a branch whose first statement does the loading."""
    for branch in branches_in(tree):
        for question, sense in operands_of(branch.test):
            if (true_on_cuda := value_on_cuda(question)) is None:
                continue
            on_cuda, elsewhere = branch.if_true, branch.if_false
            if sense != true_on_cuda:
                on_cuda, elsewhere = elsewhere, on_cuda
            if not _is_portable_path(elsewhere) or names_a_device(on_cuda, may_allocate=True):
                continue
            if _is_still_choosing(branch, on_cuda, frame.f_lineno) and sys.gettrace() is None:
                _turn_aside(frame, on_cuda, elsewhere)
                return frozenset(range(question.lineno, (question.end_lineno or 0) + 1))
    return frozenset()


def _is_portable_path(code: Code) -> bool:
    return bool(code) and not isinstance(code[-1], ast.Raise | ast.Assert | ast.Pass)


def _is_still_choosing(branch: Branch, on_cuda: Code, line: int) -> bool:
    """Whether nothing of the branch for CUDA has been done, other than to ask for the extension."""
    first = on_cuda[0] if on_cuda else None
    only_loads = isinstance(first, ast.Assign | ast.Expr) and isinstance(first.value, ast.Call) and not first.value.args
    return _holds([branch.test], line) or (only_loads and len(on_cuda) > 1 and _holds(on_cuda[:1], line))


def _holds(code: Code, line: int) -> bool:
    nodes: list[Any] = list(code)
    return bool(nodes) and nodes[0].lineno <= line <= nodes[-1].end_lineno


def _turn_aside(frame: FrameType, on_cuda: Code, elsewhere: Code) -> None:
    """This call has been told "CUDA" already. If it goes on into that branch, it is moved as by a debugger's `jump`."""
    asking = frame.f_lineno
    if not isinstance(target := elsewhere[0], ast.stmt):
        return

    def watch(frame: FrameType, event: str, argument: object) -> Any:
        enters = event == "line" and frame.f_lineno > asking and _holds(on_cuda, frame.f_lineno)
        if event == "line" and not enters and not _holds(elsewhere, frame.f_lineno):
            return watch  # a further line of the condition
        try:
            if enters:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # Python 3.12 says that it sets unbound variables to None
                    frame.f_lineno = target.lineno  # type: ignore[misc]
        finally:
            sys.settrace(None)
            frame.f_trace = None
        return None

    frame.f_trace = watch
    sys.settrace(lambda *_: None)  # frames are traced only while the thread has a trace function
