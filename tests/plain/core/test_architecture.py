"""Rules about the source itself."""

import ast
import re
from pathlib import Path

import torchport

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


def parts_used_by(*folders):
    trees = (tree for name, tree in SOURCES.items() if name.partition("/")[0] in folders)
    return {name.split(".")[1] for tree in trees for name in dotted_names(tree) if name.startswith("torchport.")}


def test_product_and_simulator_do_not_know_each_other():
    assert "sim" not in parts_used_by("core", "redirect", "ops", "verify", "standins", "integrations", "report", "lint")
    assert not parts_used_by("sim") & {"redirect", "ops", "verify", "standins", "integrations"}


def test_core_imports_only_core():
    assert parts_used_by("core") == {"core"}


def test_private_torch_names_are_in_one_place():
    private = re.compile(r"torch(?!\.ops\.)(\.\w+)*\._(?!_\w+__\b)")
    found = {
        (file, name)
        for file, tree in SOURCES.items()
        for name in dotted_names(tree)
        if private.match(name) and not file.startswith("compat/private_")
    }
    assert not found


def test_importing_torchport_imports_no_torch(python):
    assert python("-c", "import sys, torchport; print('torch' in sys.modules)").stdout == "False\n"
