"""Telling a test suite's files from programs. Many an evaluation script is named test.py or test_net.py."""

from __future__ import annotations

import ast
import os
import re

from torchport.lint.module import Module, parameters
from torchport.lint.values import is_constant, targets

_IMPORTS_A_RUNNER = re.compile(r"(?:import|from) (?:pytest|unittest)\b(?!\.mock| import mock)")
_EXTENDS_A_TEST_CASE = re.compile(r"class \w+\([\w., ]*(TestCase|BaseTest)")
_FOLDERS = {"tests", "unittests", "testing"}
_MAX_FOLDERS_UP = 2  # a whole project may lie under some folder of that name


def is_test_file(module: Module) -> bool:
    if "is a test file" not in module.memo:
        module.memo["is a test file"] = _is_test_file(module.source.path, module.text)
    return module.memo["is a test file"]


def picks_a_variant_of_a_test(module: Module, flag: ast.AST) -> bool:
    """`def test(cuda=False)` runs on the CPU, and its twin for CUDA calls it."""
    if not (isinstance(flag, ast.arg) and is_test_file(module)):
        return False
    return not is_constant(dict(parameters(module.parent(module.parent(flag)))).get(flag), True)


def is_a_test_on_the_cpu(module: Module, node: ast.AST) -> bool:
    """It stands in a test that names no device."""
    code = _code_of_its_test(module, node)
    return bool(code) and not re.search(r"(?i)dev|cuda|gpu|mps|\.to\(", code)


def pretends_in_a_test(module: Module, device: ast.Call) -> bool:
    """The test puts nothing on this `torch.device`: it hands it to mocked code, or overwrites an attribute with it."""
    if not (code := _code_of_its_test(module, device)):
        return False
    is_stored = any("." in name and not name.startswith("self.") for name in targets(module.parent(device)))
    has_mocks = re.search(r"monkeypatch\.setattr|\bpatch(\.object)?\(|Mock\(", code)
    return bool(is_stored or has_mocks) and not re.search(r"\.to\(|\.cuda\(|[(,]\s*(device|map_location)=", code)


def _code_of_its_test(module: Module, node: ast.AST) -> str:
    """With the decorators. Empty outside a test."""
    function = module.scope(node)
    if not (getattr(function, "name", "").startswith("test") and is_test_file(module)):
        return ""
    return " ".join(map(module.code, [*function.decorator_list, function]))


def _is_test_file(path: str, text: str) -> bool:
    if "def test" in text and (_IMPORTS_A_RUNNER.search(text) or _EXTENDS_A_TEST_CASE.search(text)):
        return True
    folder, name = os.path.split(os.path.abspath(path))
    if "__main__" in text:
        return False
    is_a_helper = name == "conftest.py" or not _FOLDERS.isdisjoint(folder.split(os.sep)[-_MAX_FOLDERS_UP:])
    return is_a_helper or (name.startswith("test_") and "def test_" in text)
