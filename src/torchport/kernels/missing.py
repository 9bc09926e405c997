"""Telling whether some code is certain to use an extension that could not be imported or built.

Only certainty counts: a use under a further condition may be one that the program knows to avoid.
"""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from types import FrameType
from typing import Any

from torchport.catalog import BY_IMPORT_NAME
from torchport.core.callers import is_installed
from torchport.kernels.questions import Code, last_name, nodes_in
from torchport.kernels.references import Import, Source, Sources, dotted
from torchport.kernels.unbuilt import Unbuilt

# Following a module's names is slow, so these texts decide whether that is worth it.
_QUESTION = re.compile(rb"""\.is_cuda\b|([=!]=|\bin) *[(\[]?["']cuda["']|cuda\.is_available(?!\(\) else ["']cpu)""")
# Required of an installed library only.
_OWN_EXTENSION = re.compile(rb"\ntry:|cpp_extension|\.apply\(|cuda.*:\s+(import|from) ")
LOOKS_COMPILED = re.compile(r"(^|[._])(C|ext|extension|cuda|cpp|kernels?|ops|backend|fused)($|[._])|CUDA")
_ENTRY_METHODS = ("__init__", "__call__", "forward", "backward")
_MAX_CALLS = 8  # one inside another


class _Neighbours(Sources):
    """The user's project, and the library that asks."""

    def __init__(self, file: str, package: str) -> None:
        self._file, self._folder = file, f"{os.sep}{package}{os.sep}"

    def wanted(self, file: str, text: bytes) -> bool:
        if file != self._file:
            return not is_installed(file) or self._folder in file
        return bool(_QUESTION.search(text) and (not is_installed(file) or _OWN_EXTENSION.search(text)))


class MissingExtensions:
    def __init__(self, file: str, module_globals: dict[str, Any]) -> None:
        self.sources = _Neighbours(file, str(module_globals.get("__name__")).partition(".")[0])
        self._globals = module_globals
        self._missing: dict[Source, set[str]] = {}
        self._stopping: dict[ast.AST, bool] = {}
        self.source = self.sources[file]

    def stop(self, code: Code, deeply: bool) -> bool:
        """Whether code of the asking module cannot finish.

        Unless `deeply`, what it calls is not followed, and a package that was merely not installed does not count.
        """
        return self.source is not None and self._stops(self.source, code, _MAX_CALLS if deeply else 0, not deeply)

    def _stops(self, source: Source, code: Code, calls: int, only_compiled: bool = False) -> bool:
        def counts(name: str, targets: Iterable[Import]) -> bool:
            names = (name, *(".".join(target.names) for target in targets))
            return not only_compiled or any(map(LOOKS_COMPILED.search, names))

        for node in code:
            if isinstance(node, ast.If):
                if all(self._stops(source, block, calls, only_compiled) for block in (node.body, node.orelse)):
                    return True
            elif isinstance(node, ast.With):
                suppresses = "suppress" in ast.unparse(node.items[0])
                if not suppresses and self._stops(source, node.body, calls, only_compiled):
                    return True
            elif isinstance(node, ast.Import | ast.ImportFrom):
                if any(counts(name, [target]) and _is_absent(target) for name, target in source.bound_by(node)):
                    return True
            elif any(
                counts(names[0], source.imports.get(names[0], ())) and self._fails(source, names, calls)
                for names in _certain_calls(node)
            ):
                return True
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                continue
            if any(isinstance(each, ast.Return) for each in ast.walk(node)):
                break
        return False

    def _fails(self, source: Source, names: tuple[str, ...], calls: int) -> bool:
        """Whether a call of this dotted name does."""
        if names[0] in self._missing_in(source):
            return True
        for meaning in source.meanings(names) if calls else ():
            if isinstance(meaning, Import):
                if any(self._fails(home, rest, calls - 1) for home, rest in self.sources.follow(meaning)):
                    return True
            elif all(self._definition_stops(source, each, calls - 1) for each in source.definitions[meaning]):
                return True
        return False

    def _definition_stops(self, source: Source, node: ast.AST, calls: int) -> bool:
        if node not in self._stopping:
            if isinstance(node, ast.ClassDef):
                methods = (each for each in node.body if isinstance(each, ast.FunctionDef))
                stops = any(self._stops(source, each.body, calls) for each in methods if each.name in _ENTRY_METHODS)
            elif isinstance(node, ast.Assign):  # attend = Attention.apply
                names = dotted(node.value.func if isinstance(node.value, ast.Call) else node.value)
                stops = bool(names) and self._fails(source, names, calls)
            else:
                stops = self._stops(source, getattr(node, "body", ()), calls)
            self._stopping[node] = stops
        return self._stopping[node]

    def _missing_in(self, source: Source) -> set[str]:
        """The variables that a `try` at the top of the module failed to bind, or will, and those of failed builds."""
        if source not in self._missing:
            self._missing[source] = missing = set()
            variables = self._globals if source is self.source else _variables_of(source.file)
            missing |= {name for name, value in list((variables or {}).items()) if type(value) is Unbuilt}
            for guard in _guards(source.tree.body):
                imported = {name: target for node in guard.body for name, target in source.bound_by(node)}
                if variables is not None and _has_passed(variables, guard):
                    built = (node for node in guard.body if isinstance(getattr(node, "value", None), ast.Call))
                    names = {*imported, *map(last_name, nodes_in(list(built), ast.Store))}
                    missing |= {name for name in names if variables.get(name) is None}
                elif any(map(_is_absent, imported.values())):
                    missing |= {name for name in imported if not _replaces(guard, name)}
        return self._missing[source]


def _certain_calls(node: ast.AST) -> Iterator[tuple[str, ...]]:
    """The dotted names that a simple statement or an expression calls, whatever happens."""
    if isinstance(node, ast.Call) and (names := dotted(node.func)):
        yield names
    if isinstance(node, ast.IfExp | ast.BoolOp):
        yield from _certain_calls(node.test if isinstance(node, ast.IfExp) else node.values[0])
    elif not hasattr(node, "body"):
        for child in ast.iter_child_nodes(node):
            yield from _certain_calls(child)


def _guards(block: list[ast.stmt]) -> Iterator[ast.Try]:
    for node in block:
        if isinstance(node, ast.Try):
            yield node
        elif isinstance(node, ast.If):
            yield from _guards(node.body + node.orelse)


def _replaces(guard: ast.Try, name: str) -> bool:
    """Whether a handler gives the name another meaning than None."""
    for node in (node for handler in guard.handlers for node in ast.walk(handler)):
        if isinstance(node, ast.Assign) and name in map(last_name, nodes_in(node.targets, ast.Store)):
            return ast.unparse(node.value) != "None"
        if name == (getattr(node, "asname", None) or getattr(node, "name", None)):  # a definition or an import
            return True
    return False


def _variables_of(file: str) -> dict[str, Any] | None:
    # Plain access would wake a lazy module.
    every = (
        object.__getattribute__(each, "__dict__") for each in list(sys.modules.values()) if type(each) is type(sys)
    )
    return next((variables for variables in every if variables.get("__file__") == file), None)


def _has_passed(variables: dict[str, Any], statement: ast.stmt) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and not (frame.f_globals is variables and frame.f_code.co_name == "<module>"):
        frame = frame.f_back
    return frame is None or frame.f_lineno > (statement.end_lineno or 0)


def _is_absent(target: Import) -> bool:
    """Whether there is no file for it: neither for its package, nor for a part such as `package._C`."""
    top = target.names[0]
    if target.folder is not None:
        return _lacks(target.folder, target.names)
    if top in BY_IMPORT_NAME and BY_IMPORT_NAME[top].stand_in:
        return False
    if top not in sys.modules:
        return find_spec(top) is None
    folders = list(getattr(sys.modules[top], "__dict__", {}).get("__path__", ()))
    return bool(folders) and all(_lacks(folder, target.names[1:]) for folder in folders)


def _lacks(folder: str, names: tuple[str, ...]) -> bool:
    if not names or names[0] == "*":
        return False
    path = os.path.join(folder, names[0])
    if any(os.path.isfile(path + suffix) for suffix in all_suffixes()):
        return False
    if os.path.isdir(path):
        return _lacks(path, names[1:])
    initializer = os.path.abspath(os.path.join(folder, "__init__.py"))
    if (variables := _variables_of(initializer)) is not None:
        return variables.keys().isdisjoint({names[0], "__getattr__"})
    try:
        with open(initializer, "rb") as stream:
            return not re.search(rb"\b%b\b|import \*|__getattr__|sys\.modules" % names[0].encode(), stream.read())
    except OSError:
        return True
