"""Finding, in any library, the lines that ask for CUDA only in order to choose a Triton or CuPy kernel.

Those lines are told the real device, so the portable branch beside them runs. The rest of the module is still shown
CUDA: its `assert x.is_cuda` holds, and its `"cuda" if torch.cuda.is_available() else "cpu"` picks the device.
This serves whisper's timing helpers (20230306 on) and every function shaped like them.
"""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterable, Iterator
from typing import Any

from torchport.core.runtime import Runtime

MAX_SOURCE_BYTES = 2**21  # a larger module is not searched
# They have no such branch, and their largest modules name Triton and would slow down every start.
_NOT_SEARCHED = ("accelerate", "transformers")
_KERNEL_WORD = re.compile("triton|cupy", re.IGNORECASE)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def truthful_lines(runtime: Runtime, module_globals: dict[str, Any]) -> frozenset[int]:
    file, package = module_globals.get("__file__"), str(module_globals.get("__name__")).partition(".")[0]
    if package in _NOT_SEARCHED or not isinstance(file, str) or not _mentions_kernels(file):
        return frozenset()
    lines = kernel_questions("".join(linecache.getlines(file, module_globals)))
    if lines:
        what = f"the Triton or CuPy branches of {module_globals.get('__name__')}"
        runtime.events.substitution(what, "the portable branches beside them", "slower").hit()
    return lines


def _mentions_kernels(file: str) -> bool:
    try:
        with open(file, "rb") as stream:
            text = stream.read(MAX_SOURCE_BYTES + 1).lower()
    except OSError:
        return False
    return len(text) <= MAX_SOURCE_BYTES and (b"triton" in text or b"cupy" in text)


def kernel_questions(source: str) -> frozenset[int]:
    """The numbers of the lines on which the answer "CUDA" leads to a kernel, and another answer to other code."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return frozenset()
    finder = _Finder(tree)
    return frozenset(line for node in finder.questions() for line in range(node.lineno, (node.end_lineno or 0) + 1))


class _Finder:
    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self._kernel_names = {name for node in ast.walk(tree) for name in _imported_kernel_names(node)}
        # A function or class that uses a kernel leads to one too, unless it chooses for itself.
        definitions = [node for node in ast.walk(tree) if isinstance(node, _Function | ast.ClassDef)]
        uses = [(node.name, _names([node])) for node in definitions if _is_plain_name(node.name) and not _chooses(node)]
        while found := {name for name, used in uses if name not in self._kernel_names and self._has_kernel(used)}:
            self._kernel_names |= found

    def questions(self) -> Iterator[ast.expr]:
        for node in ast.walk(self._tree):
            if isinstance(node, ast.IfExp):
                yield from self._deciding(node.test, [node.body], [node.orelse])
            elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:  # use_triton = x.is_cuda
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                if any(_KERNEL_WORD.search(_name(each)) for each in targets):
                    yield from _flag_questions(node.value)
            elif isinstance(node, _Function) and _KERNEL_WORD.search(node.name):  # def can_use_triton(x): return ...
                for inner in ast.walk(node):
                    if isinstance(inner, ast.Return) and inner.value is not None:
                        yield from _flag_questions(inner.value)
            for block in (getattr(node, field, None) for field in ("body", "orelse", "finalbody")):
                if isinstance(block, list):
                    yield from self._in_block(block)

    def _in_block(self, block: list[ast.stmt]) -> Iterator[ast.expr]:
        for index, node in enumerate(block):
            if isinstance(node, ast.If):
                returns = isinstance(node.body[-1], ast.Return | ast.Continue)
                yield from self._deciding(node.test, node.body, node.orelse or (block[index + 1 :] if returns else []))

    def _deciding(self, test: ast.expr, if_true: list[Any], if_false: list[Any]) -> Iterator[ast.expr]:
        for question, true_on_cuda in _cuda_questions(test):
            on_cuda, elsewhere = (if_true, if_false) if true_on_cuda else (if_false, if_true)
            refuses = bool(elsewhere) and isinstance(elsewhere[-1], ast.Raise)
            if self._needs([test, *on_cuda]) and not self._needs(elsewhere) and not refuses:
                yield question

    def _needs(self, nodes: Iterable[ast.AST]) -> bool:
        return self._has_kernel(_names(nodes))

    def _has_kernel(self, names: set[str]) -> bool:
        return bool(names & self._kernel_names or _KERNEL_WORD.search(" ".join(names)))


def _names(roots: Iterable[ast.AST]) -> set[str]:
    nodes = (node for root in roots for node in ast.walk(root))
    return {name for node in nodes for name in _imported_kernel_names(node) or [_name(node)]}


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _is_plain_name(name: str) -> bool:
    """Whether a use of this name probably means the module's own definition."""
    return name not in ("forward", "backward", "apply", "step", "run") and not name.startswith("__")


def _imported_kernel_names(node: ast.AST) -> list[str]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    source = getattr(node, "module", None) or ""
    imported = [alias for alias in node.names if _KERNEL_WORD.search(f"{source}.{alias.name}")]
    return [alias.asname or alias.name.rpartition(".")[2] for alias in imported]


def _chooses(node: ast.AST) -> bool:
    branches = (each for each in ast.walk(node) if isinstance(each, ast.If | ast.IfExp))
    tests = (each.test for each in branches if isinstance(each, ast.IfExp) or not isinstance(each.body[-1], ast.Raise))
    return any(any(_cuda_questions(test)) for test in tests)


def _flag_questions(value: ast.expr) -> list[ast.expr]:
    return [question for question, _ in _cuda_questions(value)]


def _cuda_questions(test: ast.expr, sense: bool = True) -> Iterator[tuple[ast.expr, bool]]:
    """The questions about CUDA in a condition, each with whether "yes, CUDA" favours its being true."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _cuda_questions(test.operand, not sense)
    elif isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _cuda_questions(value, sense)
    elif isinstance(test, ast.Attribute) and test.attr == "is_cuda":
        yield test, sense
    elif isinstance(test, ast.Compare):
        if any(isinstance(each, ast.Constant) and each.value == "cuda" for each in ast.walk(test)):
            yield test, sense != isinstance(test.ops[0], ast.NotEq | ast.NotIn)
    elif isinstance(test, ast.Call):
        if ast.unparse(test.func).endswith("cuda.is_available"):
            yield test, sense
        elif _name(test.func) in ("all", "any") and test.args and isinstance(test.args[0], ast.GeneratorExp):
            yield from _cuda_questions(test.args[0].elt, sense)
