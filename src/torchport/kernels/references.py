"""Following a module's names through its definitions and imports, by reading source files and importing none."""

from __future__ import annotations

import ast
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from typing import NamedTuple

KERNEL_PACKAGES = ("triton", "cupy", "cupyx")
RUNNABLE = ("triton", "cupy")  # torchport runs their kernels, but more slowly than a branch of torch ops
_CUPY_COMPILERS = frozenset({"RawKernel", "RawModule", "compile_with_cache"})
MAX_SOURCE_BYTES = 2**21  # a larger module is not read
# They choose kernels in other ways, and their largest modules name Triton and would slow down every start.
NOT_READ = ("accelerate", "torch", "transformers")
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Import(NamedTuple):
    folder: str | None  # where a relative import starts
    names: tuple[str, ...]  # packages, the module, and then attributes

    def is_a_kernel(self) -> bool:
        """Of a kernel package, or of a part with that name in an absent one, such as `flash_attn.ops.triton`."""
        if self.folder is not None or not set(self.names) & set(KERNEL_PACKAGES):
            return False
        package = self.names[0]
        return package in KERNEL_PACKAGES or (package not in sys.modules and PathFinder.find_spec(package) is None)

    def compiles_with_cupy(self) -> bool:
        return self.names[0] == "cupy" and not _CUPY_COMPILERS.isdisjoint(self.names)


class Source:
    """One file. Scopes are ignored: a name stands for every definition and import of it."""

    def __init__(self, file: str, tree: ast.Module) -> None:
        self.file, self.folder, self.tree = file, os.path.dirname(file), tree
        self.definitions: dict[str, list[ast.AST]] = defaultdict(list)
        self.imports: dict[str, list[Import]] = defaultdict(list)
        methods = {each for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for each in node.body}
        for node in ast.walk(tree):
            if isinstance(node, Definition):
                self.definitions[f"self.{node.name}" if node in methods else node.name].append(node)
            elif isinstance(node, ast.Assign) and (names := dotted(node.targets[0]))[:1] == ("self",):
                self.definitions[f"{'.'.join(names)}()"].append(node)  # self.norm = Fused(), which counts when called
            for name, target in self.bound_by(node):
                self.imports[name].append(target)
        for node in tree.body:  # kernel = cupy.RawKernel(...)
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self.definitions[node.targets[0].id].append(node)

    def references(self, roots: Iterable[ast.AST]) -> Iterator[str | Import]:
        """What this code uses: the keys of `definitions`, and imported things."""
        for node in (node for root in roots for node in ast.walk(root)):
            yield from (target for _, target in self.bound_by(node))
            names = dotted(node)
            if names and isinstance(getattr(node, "ctx", None), ast.Load):
                yield from self.meanings(names)
            elif isinstance(node, ast.Call) and (called := f"{'.'.join(dotted(node.func))}()") in self.definitions:
                yield called
            elif isinstance(node, ast.Call) and dotted(node.func)[-1:] == ("import_module",) and node.args:
                module = getattr(node.args[0], "value", None)
                if isinstance(module, str):
                    yield self._import(len(module) - len(module.lstrip(".")), module.lstrip("."), "*")

    def meanings(self, names: tuple[str, ...]) -> Iterator[str | Import]:
        """What a dotted name may stand for. "*" is every name of the module."""
        if names == ("*",):
            yield from self.definitions
        elif (key := ".".join(names[:2]) if names[0] == "self" else names[0]) in self.definitions:
            yield key
        elif names[0] not in self.imports:  # it may come from an `import *` of a module that can be read
            stars = (star for star in self.imports.get("*", ()) if star.names[0] not in KERNEL_PACKAGES)
            yield from (star._replace(names=star.names[:-1] + names) for star in stars)
        for target in self.imports.get(names[0], ()):
            yield target._replace(names=target.names + names[1:])

    def bound_by(self, node: ast.AST) -> Iterator[tuple[str, Import]]:
        if isinstance(node, ast.Import):
            for alias in node.names:
                names = tuple(alias.name.split("."))
                yield alias.asname or names[0], Import(None, names if alias.asname else names[:1])
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield alias.asname or alias.name, self._import(node.level, node.module, alias.name)

    def _import(self, dots: int, module: str | None, name: str) -> Import:
        folder = os.path.join(self.folder, *[os.pardir] * (dots - 1)) if dots else None
        return Import(folder, (*(module.split(".") if module else ()), name))


class Sources(dict[str, Source | None]):
    """Files by path, each read once. One that is not `wanted` is None: parsing them all is too slow."""

    def wanted(self, file: str, text: bytes) -> bool:
        return any(name.encode() in text.lower() for name in KERNEL_PACKAGES)

    def __missing__(self, file: str) -> Source | None:
        self[file] = None
        try:
            with open(file, "rb") as stream:
                text = stream.read(MAX_SOURCE_BYTES + 1)
            if len(text) <= MAX_SOURCE_BYTES and self.wanted(file, text):
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # Python gives the file's own warnings when it imports it
                    self[file] = Source(file, ast.parse(text))
        except (OSError, SyntaxError, ValueError, RecursionError):
            pass
        return self[file]

    def follow(self, target: Import) -> Iterator[tuple[Source, tuple[str, ...]]]:
        """Each file along an import's path, with the rest of the name."""
        if target.folder is None and target.names[0] in NOT_READ:
            return
        folders = [target.folder] if target.folder is not None else _search_path(target.names[0])
        for index, name in enumerate(target.names[:-1], 1):
            paths = [os.path.join(folder, name) for folder in folders]
            files = (file for path in paths for file in (os.path.join(path, "__init__.py"), f"{path}.py"))
            file = next(filter(os.path.isfile, files), None)
            if file and (source := self[os.path.abspath(file)]):
                yield source, target.names[index:]
            folders = [path for path in paths if os.path.isdir(path)]


def _search_path(package: str) -> list[str]:
    """An editable install is not on `sys.path`, but the package knows its folder once it is imported."""
    own = getattr(sys.modules.get(package), "__dict__", {}).get("__path__", ())
    return [*map(os.path.dirname, own), *filter(lambda entry: isinstance(entry, str), sys.path)]


def dotted(node: ast.AST) -> tuple[str, ...]:
    if isinstance(node, ast.Attribute):
        return (*owner, node.attr) if (owner := dotted(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()
