"""A parsed file, indexed lazily: only the statements that hold an interesting word are ever walked."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, compress
from typing import Any

from torchport.lint.source import Source, parse

Word = str | re.Pattern[str]
Function = ast.FunctionDef | ast.AsyncFunctionDef
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
# Each kind of node's fields, looked up because `ast.iter_child_nodes` takes several times as long.
_KINDS = [kind for kind in vars(ast).values() if isinstance(kind, type) and issubclass(kind, ast.AST)]
_BLOCK_FIELDS = {
    kind: [field for field in _BLOCKS if field in kind._fields and not issubclass(kind, ast.expr)] for kind in _KINDS
}
_NOT_PARTS = ("ctx", "op", "ops", "id", "attr", "kind", "arg", "type_comment")
_EXPRESSION_FIELDS = {
    kind: [field for field in kind._fields if field not in (*_BLOCK_FIELDS[kind], *_NOT_PARTS)] for kind in _KINDS
}
_RENAMED = re.compile(r"torch\.(?:cuda|amp|load|distributed)\b[\w.]*(?![\w.(])")  # not called, so perhaps assigned
_AFTER_A_TARGET = re.compile(r"[\s\\]*(?:[,)=:#\]]|in\b)")
_AMP_NAMES = ("autocast", "GradScaler", "custom_fwd", "custom_bwd")


def first_line(node: Any) -> int:
    if isinstance(node, ast.match_case):
        return node.pattern.lineno
    decorators = getattr(node, "decorator_list", None)
    return (decorators[0] if decorators else node).lineno


def last_line(node: Any) -> int:
    last: Any = node.body[-1] if isinstance(node, ast.match_case) else node
    return last.end_lineno


def last_name(node: ast.AST | None) -> str:
    """`c` of `a.b.c`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def path_of(node: ast.AST | None) -> str:
    """`a.b.c` as written, or "" for any other expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def parameters(function: Function | ast.Lambda) -> list[tuple[ast.arg, ast.expr | None]]:
    """The named parameters and their defaults."""
    signature = function.args
    positional = signature.posonlyargs + signature.args
    defaults = [None] * (len(positional) - len(signature.defaults)) + signature.defaults + signature.kw_defaults
    return list(zip(positional + signature.kwonlyargs, defaults, strict=True))


class Module:
    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text
        self.tree = parse(self.text)
        self._parents: dict[ast.AST, ast.AST] = {}
        self._expressions: dict[ast.AST, list[ast.AST]] = {}
        self._bindings: dict[ast.AST, dict[str, list[ast.AST]]] = {}
        self._positions: dict[ast.AST, tuple[list[Any], int]] = {}
        self._blocks: dict[ast.AST, tuple[list[ast.AST], list[int]]] = {}
        self._statements: dict[int, list[Any]] = {}
        self._hits: dict[Word, list[int]] = {}
        self.memo: dict[Any, Any] = {}  # for analyses of this file

    # Finding nodes

    @cached_property
    def _searched(self) -> str:
        """The text with one kind of line ending."""
        return self.text.replace("\r\n", " \n").replace("\r", "\n") if "\r" in self.text else self.text

    def lines_with(self, word: Word) -> list[int]:
        if (lines := self._hits.get(word)) is None:
            text, line, counted = self._searched, 1, 0
            lines = self._hits[word] = []
            if isinstance(word, str) and word not in text:
                return lines
            for offset in _offsets(text, word):
                line += text.count("\n", counted, offset)
                counted = offset
                lines.append(line)
        return lines

    def mentions(self, word: Word) -> bool:
        return bool(self.lines_with(word))

    def statements_with(self, words: Iterable[Word]) -> Iterator[Any]:
        """Statements whose own text (the header, of a compound one) holds one of `words`."""
        lines: list[int] = []
        for word in words:
            lines += self.lines_with(word)
        if not lines:
            return iter(())
        found: list[Any] = []
        for line in sorted(set(lines)):
            if line not in self._statements:
                self._statements[line] = self._statements_at(self.tree, line)
            found += self._statements[line]
        return iter(dict.fromkeys(found))

    def _statements_at(self, container: ast.AST, line: int) -> list[Any]:
        if container not in self._blocks:
            children = self._children(container)
            self._blocks[container] = children, list(map(last_line, children))
        children, last_lines = self._blocks[container]
        found, index = [], bisect_left(last_lines, line)
        while index < len(children) and first_line(child := children[index]) <= line:
            block = getattr(child, "body", None) or getattr(child, "cases", None)
            if not block or line <= first_line(block[0]):
                found.append(child)
            if block:
                found += self._statements_at(child, line)
            index += 1
        return found

    def nodes_with(self, words: Iterable[Word]) -> Iterator[Any]:
        return chain.from_iterable(map(self.own_nodes, self.statements_with(words)))

    def _children(self, node: ast.AST) -> list[ast.AST]:
        children = [child for block in _BLOCK_FIELDS[type(node)] for child in getattr(node, block)]
        if children and children[0] not in self._parents:
            self._parents.update(dict.fromkeys(children, node))
        return children

    def own_nodes(self, statement: ast.AST) -> list[ast.AST]:
        """A statement and its expressions, without the statements inside it."""
        if statement not in self._expressions:
            nodes = self._expressions[statement] = [statement]
            parents = self._parents
            for node in nodes:
                for field in _EXPRESSION_FIELDS[type(node)]:
                    value = getattr(node, field, None)
                    for child in value if type(value) is list else (value,):
                        if isinstance(child, ast.AST):
                            parents[child] = node
                            nodes.append(child)
        return self._expressions[statement]

    def walk(self, root: ast.AST) -> Iterator[Any]:
        """Every node in `root`, with its parent known."""
        if isinstance(root, ast.expr):
            yield from ast.walk(root)
            return
        pending = [root]
        while pending:
            yield from self.own_nodes(statement := pending.pop())
            pending += self._children(statement)

    # Where a node is

    def parent(self, node: ast.AST) -> Any:
        return self._parents.get(node)

    def is_called(self, node: ast.AST) -> bool:
        return getattr(self.parent(node), "func", None) is node

    def lineage(self, node: ast.AST) -> Iterator[tuple[Any, Any]]:
        """(child, parent) pairs from `node` up to the module."""
        while (parent := self._parents.get(node)) is not None:
            yield node, parent
            node = parent

    def position(self, statement: ast.AST) -> tuple[list[Any], int]:
        """The block that holds a statement, and its index there."""
        if statement not in self._positions:
            for block in (getattr(self._parents[statement], name, []) for name in _BLOCKS):
                self._positions.update({member: (block, index) for index, member in enumerate(block)})
        return self._positions[statement]

    def enclosing(self, node: ast.AST, kind: Any) -> Any:
        return next((parent for _, parent in self.lineage(node) if isinstance(parent, kind)), None)

    def statement(self, node: ast.AST) -> Any:
        return node if isinstance(node, ast.stmt) else self.enclosing(node, ast.stmt)

    def scope(self, node: ast.AST) -> Any:
        """The function whose body holds `node`, else the module."""
        parents = self._parents
        while (parent := parents.get(node)) is not None:
            if isinstance(parent, Function) and isinstance(node, ast.stmt):
                return parent
            node = parent
        return self.tree

    def span(self, node: Any) -> tuple[int, int]:
        offset = self.source.offset
        return offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset)

    def code(self, node: ast.AST) -> str:
        return self.text if node is self.tree else self.text[slice(*self.span(node))]

    # What a name means

    def _bindings_in(self, scope: Any) -> dict[str, list[ast.AST]]:
        if scope not in self._bindings:
            found = self._bindings[scope] = {}
            if isinstance(scope, Function):
                self.own_nodes(scope)
                for parameter in ast.iter_child_nodes(scope.args):
                    if isinstance(parameter, ast.arg):
                        found[parameter.arg] = [parameter]
            pending = self._children(scope)
            for statement in pending:
                if isinstance(statement, Function | ast.ClassDef):
                    found.setdefault(statement.name, []).append(statement)
                    continue
                if _BLOCK_FIELDS[type(statement)]:
                    pending += self._children(statement)
                for name in _bound_by(statement):
                    found.setdefault(name, []).append(statement)
            for bindings in found.values():
                if len(bindings) > 1:
                    bindings.sort(key=first_line)
        return self._bindings[scope]

    def bindings(self, name: str, at: ast.AST) -> list[Any]:
        """The parameter and the statements, other than imports, that bind `name` as seen from `at`, in order."""
        for _, parent in self.lineage(at):
            if isinstance(parent, ast.stmt):
                break
            if isinstance(parent, ast.Lambda):
                if own := [parameter for parameter, _ in parameters(parent) if parameter.arg == name]:
                    return own
            elif loops := [loop for loop in getattr(parent, "generators", ()) if name in _bound_by(loop)]:
                return loops
        while True:
            at = self.scope(at)
            if (found := self._bindings_in(at).get(name)) or at is self.tree:
                return found or []

    def definitions(self, node: ast.AST) -> list[Any]:
        """What binds a variable, or an attribute spelled the same anywhere in the file (for `self`, in the class)."""
        if isinstance(node, ast.Name):
            return self.bindings(node.id, node)
        if not (path := path_of(node)):
            return []
        if ("stores", path) not in self.memo:
            self.memo["stores", path] = [s for s in self.statements_with([path]) if path in _bound_by(s)]
        owner = self.enclosing(node, ast.ClassDef) if path.startswith("self.") else None
        return [s for s in self.memo["stores", path] if owner is None or self.enclosing(s, ast.ClassDef) is owner]

    def assigned(self, binding: ast.AST) -> ast.expr | None:
        """The value of a plain assignment."""
        if isinstance(binding, ast.AnnAssign) or (
            isinstance(binding, ast.Assign) and all(map(path_of, binding.targets))
        ):
            self.own_nodes(binding)
            return binding.value
        return None

    def values(self, node: ast.AST) -> list[ast.expr | None]:
        """Every value that a variable is given; None stands for an unknown one."""
        return [self.assigned(binding) for binding in self.definitions(node)] or [None]

    @cached_property
    def imports(self) -> list[ast.Import | ast.ImportFrom]:
        found = (node for node in self.statements_with(["import"]) if isinstance(node, ast.Import | ast.ImportFrom))
        return sorted(found, key=first_line)

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Imported names and what they stand for; "" where two imports disagree."""
        aliases: dict[str, str] = {}
        for statement in self.imports:
            for name, target in imported_names(statement):
                aliases[name] = target if aliases.get(name, target) == target else ""
        aliases.setdefault("torch", "torch")
        for statement in self.statements_with([_RENAMED]):
            if isinstance(statement, ast.Assign) and isinstance(variable := statement.targets[0], ast.Name):
                target = path_of(self.assigned(statement))
                if target.startswith("torch.") and "Tensor" not in target and len(self.definitions(variable)) == 1:
                    aliases[variable.id] = target
        return aliases

    def dotted(self, node: ast.AST | None) -> str:
        """The full name of an imported thing, through aliases: `torch.cuda.amp.autocast`. Else ""."""
        root, dot, rest = path_of(node).partition(".")
        if node is None or not (target := self.aliases.get(root)):
            return ""
        for binding in self.bindings(root, node) if self._may_be_bound(root) else ():
            value = self.assigned(binding)
            if path_of(value) != target and not (isinstance(value, ast.Constant) and value.value is None):
                return ""  # shadowed; `torch = None` after a failed import does not count
        return target + dot + rest

    def _may_be_bound(self, name: str) -> bool:
        """Most imported names never are, and the text shows that faster than the scopes do."""
        if ("bound", name) not in self.memo:
            self.memo["bound", name] = _looks_like_a_target(self.text, name)
        return self.memo["bound", name]

    def callee(self, node: ast.AST | None) -> str:
        return self.dotted(node.func) if isinstance(node, ast.Call) else ""


def imported_names(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            root = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (root, root)
        elif alias.name != "*":
            yield alias.asname or alias.name, f"{'.' * statement.level}{statement.module or ''}.{alias.name}"
        elif statement.module == "torch.cuda.amp":
            yield from ((name, f"torch.cuda.amp.{name}") for name in _AMP_NAMES)


def _bound_by(statement: Any) -> list[str]:
    if isinstance(statement, ast.Assign):
        targets = list(statement.targets)
        if len(targets) == 1 and isinstance(targets[0], ast.Name):
            return [targets[0].id]
    elif isinstance(statement, ast.With | ast.AsyncWith):
        targets = [item.optional_vars for item in statement.items if item.optional_vars]
    elif hasattr(statement, "target"):
        targets = [statement.target]
    else:
        return []
    for target in targets:
        targets += [target.value] if isinstance(target, ast.Starred) else getattr(target, "elts", [])
    return [path for target in targets if (path := path_of(target))]


def _looks_like_a_target(text: str, name: str) -> bool:
    """Without a pattern for each name, which takes longer to compile than a small file takes to search."""
    pieces = text.split(name)
    for before in compress(pieces, map(_AFTER_A_TARGET.match, pieces[1:])):
        if not (before[-1:].isalnum() or before.endswith((".", "_"))):
            return True
    return f"def {name}" in text or f"class {name}" in text


def _offsets(text: str, word: Word) -> Iterator[int]:
    if isinstance(word, str):
        offset = -1
        while (offset := text.find(word, offset + 1)) >= 0:
            yield offset
    else:
        yield from (match.start() for match in word.finditer(text))
