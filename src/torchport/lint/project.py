"""Where the files of a folder use a name. Uses are matched by spelling, so those of a namesake count too."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from torchport.lint.module import Function, Module, last_name
from torchport.lint.off_mps import words_skipped_on_mps
from torchport.lint.source import Source
from torchport.lint.values import is_annotation, string

# `MPS` by itself abbreviates other things too, unlike `skipIfMPS` or `MPS_AVAILABLE`.
_NAMES_THE_DEVICE = re.compile(r"(?<![a-z])mps(?![a-z])|[a-z_.]MPS|(?<![A-Z])MPS\w")
# What follows shows a longer word, or a sentence.
_GOES_ON_AS_TEXT = re.compile(r"\w| +(?!(?:as|async|if|else|for|from|in|is|and|or|not|import)\b)\w")


class Use(NamedTuple):
    module: Module
    node: Any


class Project:
    """Trees are large, so a file without findings is kept as text, and parsed again if it is needed."""

    def __init__(self, paths: list[str]) -> None:
        self._folders = tuple(os.path.join(os.path.abspath(path), "") for path in paths if os.path.isdir(path))
        self._modules: dict[Source, Module] = {}
        self._unparsed: dict[Source, None] = {}

    def add(self, source: Source) -> None:
        self._unparsed[source] = None

    def keep(self, module: Module) -> None:
        self._unparsed.pop(module.source, None)
        self._modules[module.source] = module

    def surrounds(self, module: Module) -> bool:
        """Not if the file is named alone, as by pre-commit. Its callers are then unknown."""
        return os.path.abspath(module.source.path).startswith(self._folders)

    def is_whole(self, module: Module) -> bool:
        """The file's repository, if it has one, is given from the top."""
        folder = os.path.dirname(os.path.abspath(module.source.path))
        while not os.path.exists(os.path.join(folder, ".git")):
            if folder == (folder := os.path.dirname(folder)):
                return True
        return os.path.join(folder, "").startswith(self._folders)

    def uses(self, home: Module, definition: ast.AST, name: str) -> Iterator[Use]:
        """Of a method, or of something that `home` defines at its top level. Those in `home` come first."""
        is_method = home.enclosing(definition, ast.ClassDef) is not None
        for module in self._with(home, name):
            for node in module.nodes_with([name]):
                is_use = _names_a_method(node, name) if is_method else _names_a_global(module, node, name, home)
                if is_use and not _only_names_a_type(module, node):
                    yield Use(module, node)

    def imports(self, home: Module) -> Iterator[Use]:
        """The statements that import a file, and the strings that could."""
        folder, file = os.path.split(os.path.abspath(home.source.path))
        name = os.path.basename(folder) if file == "__init__.py" else os.path.splitext(file)[0]
        for module in self._with(home, name):
            for node in module.nodes_with([name]) if module is not home else ():
                if name in _imported_parts(node) or _is_spelled_out(node, name):
                    yield Use(module, node)

    @cached_property
    def has_tests_for_mps(self) -> bool:
        sources = [*self._modules, *self._unparsed]
        tests = (source.text for source in sources if "test" in source.path)
        return any(("mps" in text or "MPS" in text) and _NAMES_THE_DEVICE.search(text) for text in tests)

    def skipped_on_mps(self, module: Module) -> list[str]:
        """The words in a test's name for which a conftest.py above the file skips it on mps."""
        path = os.path.abspath(module.source.path)
        return [word for folder, word in self._words_skipped_on_mps if path.startswith(folder)]

    @cached_property
    def _words_skipped_on_mps(self) -> list[tuple[str, str]]:
        return [
            (os.path.abspath(source.path).removesuffix("conftest.py"), word)
            for source in [*self._modules, *self._unparsed]
            if os.path.basename(source.path) == "conftest.py" and "add_marker(" in source.text
            for word in words_skipped_on_mps(self._parsed(source))
        ]

    def _with(self, home: Module, name: str) -> Iterator[Module]:
        """Lazily, and those already parsed first, because one use often settles the question."""
        yield home
        # Both lists at once: while this waits, the search for another name may parse more files.
        parsed, unparsed = list(self._modules.values()), list(self._unparsed)
        yield from (module for module in parsed if module is not home and name in module.text)
        for source in unparsed:
            if _may_be_in_code(source.text, name):
                yield self._parsed(source)

    def _parsed(self, source: Source) -> Module:
        if source not in self._modules:
            self.keep(Module(source))
        return self._modules[source]


def _may_be_in_code(text: str, name: str) -> bool:
    offset = -1
    while (offset := text.find(name, offset + 1)) >= 0:
        before = text[offset - 1 : offset]
        if not (before.isalnum() or before == "_" or _GOES_ON_AS_TEXT.match(text, offset + len(name))):
            return True
    return False


def _names_a_method(node: ast.AST, name: str) -> bool:
    return last_name(node) == name or _is_spelled_out(node, name)


def _names_a_global(module: Module, node: Any, name: str, home: Module) -> bool:
    if isinstance(node, ast.Name):
        if node.id != name or not isinstance(node.ctx, ast.Load):
            return False
        bindings = module.definitions(node)
        is_visible = module is home or name in module.aliases  # an import may have `name = None` as its fallback
        return not bindings or (is_visible and module.scope(bindings[0]) is module.tree)
    if isinstance(node, ast.Attribute):
        return node.attr == name and last_name(node.value) != "self" and not module.dotted(node).startswith("torch.")
    if isinstance(node, ast.alias):  # a plain import uses nothing, but a package's publishes the name
        return node.name == name and bool(node.asname or module.source.path.endswith("__init__.py"))
    if isinstance(node, ast.arg):  # a test asks for a fixture
        function = module.parent(module.parent(node))
        return node.arg == name and isinstance(function, Function) and _takes_fixtures(module, function)
    return _is_spelled_out(node, name)


def _only_names_a_type(module: Module, node: ast.AST) -> bool:
    asker = last_name(getattr(module.parent(node), "func", None))
    return asker in ("isinstance", "super") or is_annotation(module, node)


def _takes_fixtures(module: Module, function: Function) -> bool:
    return function.name.startswith("test") or any("fixture" in module.code(mark) for mark in function.decorator_list)


def _is_spelled_out(node: ast.AST, name: str) -> bool:
    """As in `__all__`, `getattr` or a registry."""
    text = string(node) or ""
    return name in text and " " not in text and name in re.split(r"[.:/]", text)


def _imported_parts(node: ast.AST) -> list[str]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    return ".".join([getattr(node, "module", None) or "", *(alias.name for alias in node.names)]).split(".")
