"""Following one file's constants and flags, as they would be with the package or without it."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from torchport.core.optional_imports import IMPORT_ERRORS
from torchport.standins.guards.values import MISSING, OBJECT, UNKNOWN, Home, Names, Part, compare, join, truth

Scope = tuple[str, ...]  # the functions and classes around a line
Function = ast.FunctionDef | ast.AsyncFunctionDef
_EXITS = ("exit", "_exit", "quit")
_CALL_THEIR_ARGUMENT = ("checkpoint", "partial")


class World(NamedTuple):
    package: str
    present: bool
    guard: ast.AST | None  # the `try`, `with` or call of `find_spec` whose outcome `present` decides
    failing: ast.stmt | None = None  # the statement of that block which raises without the package
    home: tuple[str, ...] = ()  # for another file: the parts of the name of the module that holds the guard
    exported: Names = {}  # and that module's variables


@dataclass
class Reached:
    """What the code that can run does."""

    names: set[tuple[str, int]] = field(default_factory=set)  # the dotted names that it takes from the package, by line
    misuses: dict[ast.expr, Scope] = field(default_factory=dict)  # it reads an unbound name, or calls None
    stops: dict[ast.stmt, tuple[ast.stmt, ...]] = field(default_factory=dict)  # with the open conditions around each
    conditions: set[ast.stmt] = field(default_factory=set)
    mentions: set[tuple[str, Scope]] = field(default_factory=set)
    results: set[ast.expr] = field(default_factory=set)  # what it returns, assigns or chooses, except constants


class Trace:
    """`members` gives the values of attributes, and of calls as "name()", whatever object they belong to."""

    def __init__(self, tree: ast.Module, world: World, members: Names) -> None:
        self._world, self._members = world, members
        self.reached = Reached()
        self._assigned: dict[str, list[object]] = defaultdict(list)
        self._scope: Scope = ()
        self._open: tuple[ast.stmt, ...] = ()
        self._caught = 0  # how many `try` blocks around this line have a handler of their own
        self._functions: list[tuple[Function, Scope, tuple[ast.stmt, ...]]] = []
        self.variables: Names = {}
        self._body(tree.body, self.variables)
        self.members: Names = {name: join(values) for name, values in self._assigned.items()}

    def _body(self, body: list[ast.stmt], names: Names) -> bool:
        """Run a module or a function, and then the functions that it defines."""
        outer, self._functions = self._functions, []
        ends = self._block(body, names)
        functions, self._functions = self._functions, outer
        for function, self._scope, self._open in functions:
            self._function(function, names)
        return ends

    def _function(self, function: Function, outer: Names) -> None:
        arguments = function.args
        names = {**outer, **{each.arg: UNKNOWN for each in ast.walk(arguments) if isinstance(each, ast.arg)}}
        defaults = zip(reversed(arguments.args), reversed(arguments.defaults), strict=False)
        for argument, default in [*defaults, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]:
            if default is not None and not isinstance(default, ast.Constant):  # use_flash=HAS_FLASH
                names[argument.arg] = self._value(default, outer)
        if self._body(function.body, names):
            self._assigned[f"{function.name}()"].append(UNKNOWN)

    def _block(self, block: list[ast.stmt], names: Names) -> bool:
        """Whether its end can be reached."""
        before = self._open
        ends = all(self._statement(node, names) for node in block)
        self._open = before
        return ends

    def _statement(self, node: ast.stmt, names: Names) -> bool:
        if node is self._world.guard and isinstance(node, ast.Try | ast.With):
            return self._guard(node, names)
        if isinstance(node, ast.If):
            return self._if(node, names)
        if isinstance(node, ast.Try):
            return self._try(node, names)
        if isinstance(node, ast.Assert):
            self.reached.conditions.add(node)
            if (holds := truth(self._value(node.test, names))) is not True:
                self._stop(node, *([node] if holds is None else []))
            return holds is not False
        if isinstance(node, ast.Raise) or (isinstance(node, ast.Expr) and _called(node.value) in _EXITS):
            self._stop(node)
            return False
        if isinstance(node, ast.Return | ast.Assign | ast.AugAssign) and not self._in_guard(node):
            self._note_result(node.value)
        if isinstance(node, ast.Return):
            self._assigned[f"{self._scope[-1]}()"].append(node.value and self._value(node.value, names))
            return False
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node, names)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target]) if node.value else ():
                self._assign(target, node.value, names)
        elif isinstance(node, Function | ast.ClassDef):
            self._define(node, names)
        else:
            return self._other(node, names)
        return True

    def _in_guard(self, node: ast.stmt) -> bool:
        guard = self._world.guard
        return isinstance(guard, ast.stmt) and guard.lineno <= node.lineno <= (guard.end_lineno or 0)

    def _note_result(self, *values: ast.expr | None) -> None:
        self.reached.results.update(each for each in values if each and not isinstance(each, ast.Constant))

    def _other(self, node: ast.AST, names: Names) -> bool:
        """A block that is not a `with` may run or not."""
        for _, value in ast.iter_fields(node):
            children = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, ast.AST)]
            if not children or not isinstance(children[0], ast.stmt):
                for child in children:
                    (self._value if isinstance(child, ast.expr) else self._other)(child, names)  # type: ignore[arg-type]
            elif isinstance(node, ast.With):
                return self._block(value, names)
            else:
                self._block(value, inside := dict(names))
                _merge(names, [dict(names), inside])
        return not isinstance(node, ast.Break | ast.Continue)

    def _guard(self, node: ast.Try | ast.With, names: Names) -> bool:
        after = node.orelse if isinstance(node, ast.Try) else []
        if self._world.present:
            return self._block([*node.body, *after], names)
        start = node.body.index(self._world.failing) if self._world.failing else 0
        self._block(node.body[:start], names)
        for name in bound_in([*node.body[start:], *after]):
            names.setdefault(name, MISSING)
        if isinstance(node, ast.With):
            return True
        handler = next((each for each in node.handlers if _catches_import_errors(each)), node.handlers[0])
        return self._block(handler.body + node.finalbody, names)

    def _if(self, node: ast.If, names: Names) -> bool:
        self.reached.conditions.add(node)
        holds = truth(self._value(node.test, names))
        if holds is None and not self._scope:  # the side with the guard is the one that is running
            holds = True if self._has_guard(node.body) else False if self._has_guard(node.orelse) else None
        if holds is not None:
            ends = self._block(node.body if holds else node.orelse, names)
            for name in bound_in(node.orelse if holds else node.body) if not self._scope else ():
                names.setdefault(name, MISSING)  # if HAS_FLASH: from flash_attn import ...
            return ends
        return self._either(node, [node.body, node.orelse], names)

    def _has_guard(self, block: list[ast.stmt]) -> bool:
        line = getattr(self._world.guard, "lineno", 0)
        return any(each.lineno <= line <= (each.end_lineno or 0) for each in block if not isinstance(each, Function))

    def _try(self, node: ast.Try, names: Names) -> bool:
        tried, caught = dict(names), any(not isinstance(each.body[-1], ast.Raise) for each in node.handlers)
        self._caught += caught
        ends = self._block(node.body, tried)
        self._caught -= caught
        names.update(dict.fromkeys(bound_in(node.body), UNKNOWN))
        finished = [tried] if ends and self._block(node.orelse, tried) else []
        return self._either(node, [each.body for each in node.handlers], names, *finished) and self._block(
            node.finalbody, names
        )

    def _either(self, node: ast.stmt, blocks: list[list[ast.stmt]], names: Names, *finished: Names) -> bool:
        self.reached.conditions.add(node)
        before, self._open = self._open, (*self._open, node)
        outcomes = [*finished, *(after for block in blocks if self._block(block, after := dict(names)))]
        if len(outcomes) >= len(blocks):  # otherwise one of them leaves, and what follows depends on `node` too
            self._open = before
        _merge(names, outcomes)
        return bool(outcomes)

    def _stop(self, node: ast.stmt, *conditions: ast.stmt) -> None:
        if not self._caught:
            self.reached.stops[node] = (*self._open, *conditions)

    def _define(self, node: Function | ast.ClassDef, names: Names) -> None:
        outer = self._scope
        for needed in [*node.decorator_list, *getattr(node, "bases", ())]:
            self._use(needed, names)
        is_stub = len(node.body) == 1 and isinstance(node.body[0], ast.Raise) and not outer
        if isinstance(node, ast.ClassDef):
            self._scope = (*outer, node.name)
            self._block(node.body, dict(names))
            self._scope = outer
        elif not is_stub:
            self._functions.append((node, (*outer, node.name), self._open))
        names[node.name] = MISSING if is_stub else OBJECT

    def _import(self, node: ast.Import | ast.ImportFrom, names: Names) -> None:
        world, module = self._world, getattr(node, "module", None)
        for alias in node.names:
            path = f"{module}.{alias.name}" if module else alias.name
            whole = isinstance(node, ast.ImportFrom) or alias.asname is not None
            name = alias.asname or alias.name.partition(".")[0]
            if path.partition(".")[0] == world.package and not getattr(node, "level", 0):
                self._take(path, node)
                names[name] = Part(path if whole else world.package)
            elif whole and (path.rpartition(".")[2],) == world.home[-1:] or (alias.name,) == world.home:
                names[name] = Home()
            elif isinstance(node, ast.ImportFrom) and (module or "").rpartition(".")[2] in (*world.home, ""):
                names.update(world.exported if name == "*" else {name: world.exported.get(alias.name, UNKNOWN)})
            else:
                names[name] = OBJECT if node in getattr(world.guard, "body", ()) else UNKNOWN

    def _take(self, path: str, node: ast.stmt | ast.expr) -> None:
        if not self._caught:
            self.reached.names.add((path, node.lineno))

    def _assign(self, target: ast.expr, source: ast.expr | None, names: Names) -> None:
        if isinstance(target, ast.Tuple) and isinstance(source, ast.Tuple):
            for pair in zip(target.elts, source.elts, strict=False):
                self._assign(*pair, names)
            return
        value = self._value(source, names) if source else UNKNOWN
        if isinstance(target, ast.Name):
            names[target.id] = UNKNOWN if value is MISSING else value
        elif isinstance(target, ast.Attribute):
            self._assigned[target.attr].append(UNKNOWN if value is MISSING else value)
        else:
            self._value(target, names)

    def _use(self, node: ast.expr, names: Names) -> object:
        """The value of something that is called, subclassed or looked into."""
        if (value := self._value(node, names)) is None and not self._caught:
            self.reached.misuses[node] = self._scope
        return value

    def _value(self, node: ast.expr, names: Names) -> object:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name | ast.Attribute):
            return self._read(node, names)
        if isinstance(node, ast.Call):
            return self._call(node, names)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return UNKNOWN if (holds := truth(self._value(node.operand, names))) is None else not holds
        if isinstance(node, ast.BoolOp):
            decisive, certain = isinstance(node.op, ast.Or), True
            for operand in node.values:
                if (holds := truth(value := self._value(operand, names))) is decisive:
                    return value if certain else OBJECT if decisive else False
                certain &= holds is not None
            return value if certain else UNKNOWN
        if isinstance(node, ast.IfExp):
            holds = truth(self._value(node.test, names))
            taken = [node.body, node.orelse] if holds is None else [node.body if holds else node.orelse]
            self._note_result(*taken)
            return join([self._value(each, names) for each in taken])
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            return compare(self._value(node.left, names), node.ops[0], self._value(node.comparators[0], names))
        self._other(node, names)
        return UNKNOWN

    def _read(self, node: ast.Name | ast.Attribute, names: Names) -> object:
        name = node.id if isinstance(node, ast.Name) else node.attr
        self.reached.mentions.add((name, self._scope))
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                names[name] = UNKNOWN
            value = names.get(name, UNKNOWN)
        elif isinstance(owner := self._use(node.value, names), Part):
            self._take(f"{owner.path}.{name}", node)
            value = UNKNOWN if name.startswith("__") else Part(f"{owner.path}.{name}")
        else:
            value = (self._world.exported if isinstance(owner, Home) else self._members).get(name, UNKNOWN)
        if value is MISSING and not self._caught:
            self.reached.misuses[node] = self._scope
        return value

    def _call(self, node: ast.Call, names: Names) -> object:
        self._use(node.func, names)
        arguments = [self._value(each, names) for each in [*node.args, *(each.value for each in node.keywords)]]
        if node is self._world.guard:
            return OBJECT if self._world.present else None
        if _called(node) in _CALL_THEIR_ARGUMENT and node.args:
            self._use(node.args[0], names)
        if _called(node) in ("bool", "callable") and arguments:
            return UNKNOWN if (holds := truth(arguments[0])) is None else holds
        return self._members.get(f"{_called(node)}()", UNKNOWN)


def bound_in(block: list[ast.stmt]) -> set[str]:
    """The variables that these statements bind."""
    bound, waiting = set(), list[ast.AST](block)
    while waiting:
        node = waiting.pop()
        if isinstance(node, Function | ast.ClassDef):
            bound.add(node.name)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
        else:
            waiting += ast.iter_child_nodes(node)
    return bound


def _catches_import_errors(handler: ast.ExceptHandler) -> bool:
    names = {getattr(each, "id", "") for each in ast.walk(handler.type)} if handler.type else {"BaseException"}
    return not names.isdisjoint({*IMPORT_ERRORS, "Exception", "BaseException"})


def _merge(names: Names, outcomes: list[Names]) -> None:
    for name in set().union(*outcomes):
        values = [each[name] for each in outcomes if name in each]
        names[name] = values[0] if all(each is values[0] for each in values) else join(values)


def _called(node: ast.expr) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return function.id if isinstance(function, ast.Name) else getattr(function, "attr", "")
