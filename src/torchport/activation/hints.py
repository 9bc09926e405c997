"""Which of torchport's choices lay on the path to an error. Each rule needs evidence, so an ordinary bug gets none."""

from __future__ import annotations

import ast
import itertools
import re
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from torchport.catalog import BY_IMPORT_NAME
from torchport.core.callers import is_installed, package_of
from torchport.core.errors import TorchportError
from torchport.core.optional_imports import enclosing, is_import_machinery, tree_of
from torchport.core.runtime import Refusal, Runtime
from torchport.kernels.missing import LOOKS_COMPILED
from torchport.kernels.questions import branches_in, last_name, operands_of, value_on_cuda
from torchport.report.terminal import short_path
from torchport.standins.guards.needs import mentions
from torchport.standins.guards.trace import bound_in

# "cuda:0" and "CUDA out of memory" are not among these: a program's own bugs give them.
_WANTS_NVIDIA = re.compile(
    r"not (compiled|built|linked) (with|for) (CUDA|GPU)|CUDA_HOME|\bnvcc\b|libcu[a-z]+\.|libnv|CUDA (driver|toolkit)"
    r"|NVIDIA (driver|GPU)|no CUDA|(CUDA|GPU) (kernel|extension|op)s?\b|must be a CUDA tensor|\b(Triton|CuPy)\b",
    re.IGNORECASE,
)
_WANTS_MPS = re.compile(
    r"(must be|expected|requires?|needs?|only)\b.{0,30}\bmps\b|\bmps\b.{0,20}(not |un)available", re.I
)
_MAX_CHAIN, _MAX_FRAMES = 10, 50


class _Step(NamedTuple):
    """A line of the traceback."""

    frame: FrameType
    line: int
    tree: ast.Module
    around: list[ast.AST]  # the statements around the line, outermost first

    @property
    def module(self) -> str:
        return str(self.frame.f_globals.get("__name__"))

    def place(self, line: int) -> str:
        return f"{short_path(self.frame.f_code.co_filename)}:{line}"


def hints_for(runtime: Runtime, error: BaseException | None, exiting: FrameType | None = None) -> list[str]:
    """`exiting` is the frame that has called `sys.exit` or raised SystemExit, for an error without a traceback."""
    hints: list[str] = []
    for _ in range(_MAX_CHAIN):
        if error is None or isinstance(error, KeyboardInterrupt):
            break
        lines = list(traceback.walk_stack(exiting))[::-1] if exiting else list(traceback.walk_tb(error.__traceback__))
        if steps := list(_steps(lines[-_MAX_FRAMES:])):
            hints += _told_no(runtime, error, steps) or _shown_cuda(runtime, error, steps)
        # An error in a handler, as in a fallback, is not caused by the one that is handled, unless it gives up.
        gives_up = isinstance(error, SystemExit) or bool(steps and isinstance(steps[-1].around[-1], ast.Raise))
        error, exiting = error.__cause__ or (error.__context__ if gives_up else None), None
    return list(dict.fromkeys(hints))


def _steps(lines: list[tuple[FrameType, int]]) -> Iterator[_Step]:
    for frame, line in lines:
        is_ours = package_of(frame) in ("torch", "torchport") or is_import_machinery(frame)
        if not is_ours and (tree := tree_of(frame)) and (around := enclosing(tree, line)):
            yield _Step(frame, line, tree, around)


def _told_no(runtime: Runtime, error: BaseException, steps: list[_Step]) -> list[str]:
    if isinstance(error, TorchportError):  # it names the next step itself
        return []
    files, blamed = {step.frame.f_code.co_filename for step in steps}, _blamed_names(error, steps[-1])
    is_deliberate = _is_deliberate(error, steps[-1]) or isinstance(error, ImportError)
    # A check that asks through a helper may name the package only in what it prints, or in a variable.
    spelled = _spelled_by(blamed, steps[-1]) if is_deliberate else set()
    message = f"{error} {_printed_before(steps[-1]) if isinstance(error, SystemExit) else ''}"
    found: dict[str, str] = {}
    for refusal in sorted(
        runtime.refusals.values(), key=lambda each: (each.file not in files, is_installed(each.file))
    ):
        named = is_deliberate and mentions(message, refusal.package)
        by_flag = refusal.package in blamed | spelled or any(_is_named_after(name, refusal.package) for name in blamed)
        if named or by_flag or blamed & _bound_at(refusal, steps[-1]):
            found.setdefault(refusal.package, _refusal_text(refusal))
    return list(found.values())


def _spelled_by(variables: set[str], step: _Step) -> set[str]:
    """The strings that these variables hold, and those that the calls which set them are given."""
    scope, strings = {**step.frame.f_globals, **step.frame.f_locals}, set()
    for value in (scope[name] for name in variables & scope.keys()):
        strings |= {each for each in (value if type(value) in (list, tuple, set) else [value]) if type(each) is str}
    for node in ast.walk(step.tree):
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) and variables & bound_in([node]):
            strings |= {str(each.value) for each in node.value.args if isinstance(each, ast.Constant)}
    return strings


def _printed_before(step: _Step) -> str:
    """The strings in the call just before the failing line, if both are under one condition."""
    block = step.around[-2:][0]
    pairs = itertools.pairwise(block.body if isinstance(block, ast.If) else ())
    calls = (first for first, second in pairs if second is step.around[-1] and isinstance(first, ast.Expr))
    return " ".join(str(node.value) for call in calls for node in ast.walk(call) if isinstance(node, ast.Constant))


def _refusal_text(refusal: Refusal) -> str:
    package, file, line, lacking = refusal
    told = f"{short_path(file)}:{line} asked for {package} and was told that it is absent"
    if not lacking:
        return f"{told}. Try --provide {package}"
    return (
        f"{told}, because its stand-in lacks {lacking}. {BY_IMPORT_NAME[package].advice} "
        f"If the program can do without that name, try --provide {package}"
    )


def _is_named_after(variable: str, package: str) -> bool:
    """As HAS_FLASH and is_flash_attn_2_available are after flash_attn."""
    words = variable.lower().split("_")
    is_flag = not {"has", "have", "available", "installed", "found"}.isdisjoint(words)
    return is_flag and package.lower().partition("_")[0] in words


def _bound_at(refusal: Refusal, step: _Step) -> set[str]:
    """The variables in which the failing module keeps the answer."""
    if refusal.file != step.frame.f_code.co_filename:
        return set()
    around = [node for node in enclosing(step.tree, refusal.line) if isinstance(node, ast.stmt)]
    guards: list[ast.stmt] = [node for node in around if isinstance(node, ast.Try)]
    return bound_in((guards or around)[-1:])


def _is_deliberate(error: BaseException, step: _Step) -> bool:
    return isinstance(error, SystemExit) or isinstance(step.around[-1], ast.Raise | ast.Assert)


def _blamed_names(error: BaseException, step: _Step) -> set[str]:
    """The variables whose value, or lack of one, is what failed."""
    statement = step.around[-1]
    if isinstance(error, NameError):
        return set(re.findall(r"'(\w+)'", str(error))[:1])
    if isinstance(error, TypeError | AttributeError) and "NoneType" in str(error):
        variables = {**step.frame.f_globals, **step.frame.f_locals}
        names = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
        return {name for name in names if variables.get(name, True) is None}
    if not _is_deliberate(error, step):
        return set()
    deciding = statement if isinstance(statement, ast.Assert) else step.around[-2:][0]
    nodes = ast.walk(deciding.test) if isinstance(deciding, ast.Assert | ast.If) else ()
    return {last_name(node) or str(getattr(node, "value", "")) for node in nodes} - {""}


def _shown_cuda(runtime: Runtime, error: BaseException, steps: list[_Step]) -> list[str]:
    last, text = steps[-1], str(error)
    shown = [step for step in reversed(steps) if not runtime.truthful[step.module]]
    branch = next(((step, line) for step in shown if (line := _cuda_branch(step))), None)
    asker = branch or next(((step, line) for step in shown if (line := _cuda_question(step, runtime))), None)
    extension = _failed_import(error, last)
    if asker and extension and (LOOKS_COMPILED.search(extension[0]) or (branch and _is_choice(*branch))):
        cause = f"{extension[0]} failed to import at {last.place(extension[1])}, and "
    elif asker and (_WANTS_NVIDIA.search(text) or (branch and _only_refuses(last, *branch))):
        cause = ""
    elif shown[:1] == [last] and _wants_mps(error, last):
        cause, asker = "", (last, last.line)
    else:
        return []
    step, line = asker
    return [f"{cause}{step.module} was shown CUDA at {step.place(line)}. Try --truthful {step.module}"]


def _only_refuses(last: _Step, step: _Step, line: int) -> bool:
    """Whether the error is raised by the side for CUDA of the condition on that line, under no further condition."""
    return step is last and isinstance(last.around[-1], ast.Raise) and getattr(last.around[-2:][0], "lineno", 0) == line


def _wants_mps(error: BaseException, step: _Step) -> bool:
    blamed = _blamed_names(error, step)
    asks = "is_mps" in blamed or ("mps" in blamed and not blamed.isdisjoint({"device", "type", "is_available"}))
    return _is_deliberate(error, step) and (asks or bool(_WANTS_MPS.search(str(error))))


def _failed_import(error: BaseException, step: _Step) -> tuple[str, int] | None:
    """The module whose absence the error comes from, and the line of its import."""
    if isinstance(error, ImportError):
        statement = step.around[-1]
        return (_imported(statement)[0], step.line) if isinstance(statement, ast.Import | ast.ImportFrom) else None
    blamed = _blamed_names(error, step)
    for guard in (node for node in ast.walk(step.tree) if isinstance(node, ast.Try) and blamed & bound_in([node])):
        for node in (node for node in guard.body if isinstance(node, ast.Import | ast.ImportFrom)):
            if all(step.frame.f_globals.get(name) is None for name in bound_in([node])):
                return _imported(node)[0], node.lineno
    return None


def _imported(node: ast.Import | ast.ImportFrom) -> list[str]:
    return [".".join(filter(None, (getattr(node, "module", None), alias.name))) for alias in node.names]


def _cuda_branch(step: _Step) -> int:
    """The line of the innermost condition that sent this step down its side for CUDA, or 0."""
    lines = [0]
    for branch in branches_in(step.tree):
        for operand, sense in operands_of(branch.test):
            if (value := value_on_cuda(operand)) is not None:
                side = branch.if_true if sense == value else branch.if_false
                if side and side[0].lineno <= step.line <= side[-1].end_lineno:  # type: ignore[attr-defined]
                    lines.append(branch.test.lineno)
    return max(lines)


def _is_choice(step: _Step, line: int) -> bool:
    """Whether the condition on that line is about a tensor. `if torch.cuda.is_available(): main()` covers any bug."""
    tests = (branch.test for branch in branches_in(step.tree) if branch.test.lineno == line)
    return any(re.search(r"is_cuda|\.type\b", ast.unparse(test)) for test in tests)


def _cuda_question(step: _Step, runtime: Runtime) -> int:
    """The last line before this step that asks for CUDA and is told yes; failing that the first after it, or 0."""
    real = runtime.real_device_lines(step.frame.f_globals)
    asking = {
        node.lineno for node in ast.walk(step.tree) if isinstance(node, ast.expr) and value_on_cuda(node) is not None
    }
    return min(asking - real, key=lambda line: (line > step.line, abs(line - step.line)), default=0)
