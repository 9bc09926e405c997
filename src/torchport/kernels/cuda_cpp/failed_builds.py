"""Leading a program to its own torch path when its extension cannot be built.

A program that handles the error gets it. Otherwise `load` returns a placeholder, if the program's text shows that it
can go on: the questions about CUDA that lead to the extension are answered with the real device from then on.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any

from torchport.core.callers import package_of
from torchport.core.optional_imports import enclosing, is_import_machinery, tree_of
from torchport.core.runtime import Runtime
from torchport.kernels.cuda_cpp.jumping import divert, holds
from torchport.kernels.policy import extension_questions
from torchport.kernels.questions import Code, branches_in, last_name, names_a_device, operands_of, value_on_cuda
from torchport.kernels.unbuilt import Unbuilt


def go_on_without(runtime: Runtime, name: str, error: Exception) -> Unbuilt | None:
    """None if the error must be raised."""
    unbuilt = Unbuilt(name, error)
    for frame, tree in _program_frames():
        around = enclosing(tree, frame.f_lineno)
        if any(_handles_errors(statement, frame.f_lineno) for statement in around):
            return None
        if lines := _leave_branch(frame, tree, unbuilt, error) or _branches_that_use(frame, around, unbuilt):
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
    if not isinstance(statement, ast.Try) or not holds(statement.body, line):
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


def _leave_branch(frame: FrameType, tree: ast.Module, unbuilt: Unbuilt, error: Exception) -> frozenset[int]:
    """For `if x.is_cuda and load_plugin():`, and for a branch that begins with `ext = load_plugin()`."""
    for branch in branches_in(tree):
        for question, sense in operands_of(branch.test):
            if (true_on_cuda := value_on_cuda(question)) is None:
                continue
            on_cuda, elsewhere = branch.if_true, branch.if_false
            if not (is_body := sense == true_on_cuda):
                on_cuda, elsewhere = elsewhere, on_cuda
            if not on_cuda or not _is_portable_path(elsewhere) or names_a_device(on_cuda, may_allocate=True):
                continue
            if question not in _needed_for(branch.test, is_body):
                continue
            # This call has been told "CUDA" already. Left in that branch, it stops at its first use of the extension.
            if holds([branch.test], frame.f_lineno):
                _turn_aside(frame, branch.test, on_cuda, elsewhere, lambda: True, error)
            elif (name := _variable_loaded(on_cuda[0])) and holds(on_cuda[:1], frame.f_lineno):
                if not _turn_aside(
                    frame, on_cuda[0], on_cuda[1:], elsewhere, partial(_is, frame, name, unbuilt), error
                ):
                    continue
            else:
                continue
            return frozenset(range(question.lineno, (question.end_lineno or 0) + 1))
    return frozenset()


def _is_portable_path(code: Code) -> bool:
    return bool(code) and not isinstance(code[-1], ast.Raise | ast.Assert | ast.Pass)


def _needed_for(test: ast.expr, outcome: bool) -> Iterator[ast.expr]:
    """The operands of which each alone can give the condition its other outcome."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _needed_for(test.operand, not outcome)
    elif isinstance(test, ast.Call) and last_name(test) == ("all" if outcome else "any") and test.args:
        yield from _needed_for(getattr(test.args[0], "elt", test.args[0]), outcome)
    elif not isinstance(test, ast.BoolOp):
        yield test
    elif isinstance(test.op, ast.And) == outcome:
        for value in test.values:
            yield from _needed_for(value, outcome)


def _variable_loaded(statement: ast.AST) -> str | None:
    """`ext` of `ext = plugin()`. A call with arguments may have worked on them."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(args=[], keywords=[])):
            return name
    return None


def _is(frame: FrameType, name: str, unbuilt: Unbuilt) -> bool:
    """Otherwise the call has done more than to load, and the other branch would do that work again."""
    return frame.f_locals.get(name, frame.f_globals.get(name)) is unbuilt


def _turn_aside(
    frame: FrameType, running: Any, remaining: Code, elsewhere: Code, is_wanted: Callable[[], bool], error: Exception
) -> bool:
    """After the node that is `running`, the frame goes `elsewhere` if it would begin the `remaining` code."""
    if not remaining or not isinstance(skipped := remaining[0], ast.stmt):
        return False
    if not isinstance(target := elsewhere[0], ast.stmt) or running.end_lineno in (skipped.lineno, target.lineno):
        return False
    return divert(frame, skipped, target, is_wanted, error)
