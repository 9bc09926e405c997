"""Compiling a kernel, once, into stretches of Python bytecode without branches, and the jumps between them."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any

from torchport.kernels.triton.engine.errors import CompilationError, NotCovered
from torchport.kernels.triton.engine.expressions import Rewriter, call

TEST, RESULT = "<test>", "<result>"
END = 1 << 30  # the place of programs that have returned
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Assert, ast.Pass)


@dataclasses.dataclass(eq=False)
class Stretch:
    """Stretches are in the order of the source, so programs at the earliest one can catch up with the others."""

    statements: list[ast.stmt] = dataclasses.field(default_factory=list)
    next: int = END
    otherwise: int | None = None  # if the code sets TEST, where the programs go for which it is false
    waits: bool = False  # it ends one turn of a loop that may be waiting for another program
    code: CodeType | None = None
    reads: set[str] = dataclasses.field(default_factory=set)  # before it writes them
    writes: set[str] = dataclasses.field(default_factory=set)
    live: set[str] = dataclasses.field(default_factory=set)  # what it or a later stretch may read


def definition_of(function: Callable[..., Any]) -> ast.FunctionDef:
    try:
        lines, first = inspect.getsourcelines(function.__code__)
    except OSError:
        raise NotCovered("the source cannot be read, so the kernel must be defined in a file") from None
    is_indented = lines[0][0].isspace()  # dedenting would spoil strings and continued lines
    top: Any = ast.parse("if 1:\n" * is_indented + "".join(lines)).body[0]
    return ast.increment_lineno(top.body[0] if is_indented else top, first - 1 - is_indented)


def compile_kernel(function: Callable[..., Any]) -> list[Stretch]:
    definition = definition_of(function)
    local_names = {each.arg for each in ast.walk(definition.args) if isinstance(each, ast.arg)}
    local_names |= _names(definition, ast.Store)
    builder = _Builder(Rewriter(local_names), function.__globals__)
    builder.add_all(definition.body)
    for stretch in builder.stretches:
        for statement in stretch.statements:
            stretch.reads |= _names(statement, ast.Load) - stretch.writes
            if isinstance(statement, ast.Assign):
                stretch.writes.update(*(_names(target, ast.Store) for target in statement.targets))
        stretch.reads = {name for name in stretch.reads if name in local_names or name.startswith("<loop")}
        if stretch.statements:
            module = ast.fix_missing_locations(ast.Module(stretch.statements, []))
            code = compile(module, function.__code__.co_filename, "exec", dont_inherit=True, optimize=2)
            stretch.code = code.replace(co_name=function.__name__)
    _find_live_variables(builder.stretches)
    return builder.stretches


def _names(node: ast.AST, context: type) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)}


def _find_live_variables(stretches: list[Stretch]) -> None:
    has_changed = True
    while has_changed:
        has_changed = False
        for stretch in reversed(stretches):
            later = [stretches[place].live for place in (stretch.next, stretch.otherwise) if place not in (None, END)]  # type: ignore[index]
            live = stretch.reads | (set().union(*later) - stretch.writes)
            has_changed, stretch.live = has_changed or live != stretch.live, live


def _sees_other_programs(node: ast.AST, scope: dict[str, Any], visited: set[object]) -> bool:
    """Whether the code, or a helper that it calls, has an atomic or a volatile load."""
    if any(word in ast.unparse(node) for word in ("atomic_", "volatile")):
        return True
    for each in ast.walk(node):
        if isinstance(each, ast.Call):
            first, *rest = ast.unparse(each.func).split(".")
            called = functools.reduce(lambda owner, name: getattr(owner, name, None), rest, scope.get(first))
            helper: Any = getattr(called, "fn", None)
            if inspect.isfunction(helper) and helper not in visited:
                visited.add(helper)
                if _sees_other_programs(definition_of(helper), helper.__globals__, visited):
                    return True
    return False


def refusing(node: ast.AST, problem: str) -> ast.stmt:
    """Triton compiles only the branches that its constants choose, so a refusal waits until the line is reached."""
    return ast.copy_location(ast.Expr(call("refuse", ast.Constant(problem))), node)


class _Builder:
    def __init__(self, rewriter: Rewriter, scope: dict[str, Any]) -> None:
        self._rewriter, self._scope, self.stretches = rewriter, scope, [Stretch()]

    def add_all(self, body: list[ast.stmt]) -> None:
        for node in body:
            try:
                self._add(node)
            except CompilationError as error:
                self.stretches[-1].statements.append(refusing(node, str(error)))

    def _add(self, node: ast.stmt) -> None:
        if isinstance(node, _SIMPLE):
            self.stretches[-1].statements.append(self._rewriter.visit(node))
        elif isinstance(node, ast.Return):
            self._assign(node, [RESULT], self._rewriter.visit(node.value or ast.Constant(None)))
            self.stretches.append(Stretch())
        elif isinstance(node, ast.If):
            self._add_if(node)
        elif isinstance(node, ast.While) and not node.orelse:
            waits = _sees_other_programs(node, self._scope, set())
            self._add_loop(node, self._rewriter.visit(node.test), waits)
        elif isinstance(node, ast.For) and not node.orelse:
            name = f"<loop {len(self.stretches)}>"
            self._assign(node, [name], call("iterate", self._rewriter.visit(node.iter)))
            state = ast.Name(name, ast.Load())
            targets = ast.Tuple([node.target, ast.Name(name, ast.Store())], ast.Store())
            self._add_loop(node, _method(state, "has_more"), False, ast.Assign([targets], _method(state, "advanced")))
        else:
            raise CompilationError(f"a kernel cannot hold this `{ast.unparse(node).split()[0].rstrip(':')}` statement")

    def _assign(self, node: ast.stmt, names: list[str], value: ast.expr) -> None:
        made = ast.Assign([ast.Name(name, ast.Store()) for name in names], value)
        self.stretches[-1].statements.append(_on_first_line(made, node))

    def _begin(self) -> int:
        """Start a stretch that the last one runs into."""
        self.stretches[-1].next = len(self.stretches)
        self.stretches.append(Stretch())
        return len(self.stretches) - 1

    def _add_if(self, node: ast.If) -> None:
        self._assign(node, [TEST], call("truth", self._rewriter.visit(node.test)))
        head = self.stretches[-1]
        self._begin()
        self.add_all(node.body)
        end_of_body = self.stretches[-1]
        head.otherwise = self._begin()
        if node.orelse:
            self.add_all(node.orelse)
            end_of_body.next = self._begin()

    def _add_loop(self, node: ast.For | ast.While, test: ast.expr, waits: bool, first: ast.stmt | None = None) -> None:
        top = self._begin()
        self._assign(node, [TEST], call("truth", test))
        self._begin()
        if first is not None:
            self.stretches[-1].statements.append(_on_first_line(first, node))
        self.add_all(node.body)
        last = self.stretches[-1]
        self.stretches[top].otherwise = self._begin()
        last.next, last.waits = top, waits


def _method(owner: ast.expr, name: str) -> ast.Call:
    return ast.Call(ast.Attribute(owner, name, ast.Load()), [], [])


def _on_first_line(made: ast.stmt, node: ast.stmt) -> ast.stmt:
    made.lineno = made.end_lineno = node.lineno
    made.col_offset = made.end_col_offset = node.col_offset
    return made
