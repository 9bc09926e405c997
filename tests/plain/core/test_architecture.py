"""Rules about the source itself. Those about imports are in pyproject.toml, for import-linter."""

import ast
import re
from pathlib import Path

import torchport
from torchport.compat.private_names import NAMES
from torchport.core.imports import locate

ROOT = Path(torchport.__file__).parent
SOURCES = {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text()) for path in ROOT.rglob("*.py")}


def dotted_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)


def test_private_torch_names_are_in_one_place():
    private = re.compile(r"torch(?!\.ops\.)(\.\w+)*\._(?!_\w+__\b)")
    found = {
        (file, name)
        for file, tree in SOURCES.items()
        for name in dotted_names(tree)
        if private.match(name) and not file.startswith("compat/private_")
    }
    assert not found


def strings():
    trees = (tree for file, tree in SOURCES.items() if file != "compat/private_names.py")
    constants = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {node.value for node in constants if isinstance(node.value, str)}


def test_each_function_that_a_string_names_exists():
    paths = {text for text in strings() if re.fullmatch(r"torchport(\.\w+)+:[\w.]+", text)}
    assert len(paths) >= 2 and [path for path in paths if locate(path) is None] == []


def test_each_private_name_in_the_table_is_used():
    words = {word for text in strings() for word in text.split(".")}
    words |= {name.rpartition(".")[2] for tree in SOURCES.values() for name in dotted_names(tree)}
    assert [name for names in NAMES.values() for name in names.split() if name.rpartition(".")[2] not in words] == []


def test_importing_torchport_imports_no_torch(python):
    assert python("-c", "import sys, torchport; print('torch' in sys.modules)").stdout == "False\n"
