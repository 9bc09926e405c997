"""Which tests never run on mps, so that what mps lacks does not matter to them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.checks import MPS_WORD
from torchport.lint.in_tests import is_test_file
from torchport.lint.module import Function, Module, last_name
from torchport.lint.values import string

_NEEDS_COLLECTIVES = re.compile(
    r"(?<![a-z])(distrib(uted)?|gloo|ddp|horovod|hvd)(?![a-z])|Distributed|Gloo"
    r"|DDP(?![A-Z](?![a-z]))"  # not DDPM or DDPG
)
_NO_GROUP = re.compile(r"(?i)(non?|not|without|ly)_?(distrib|ddp)")
_WHAT_MPS_LACKS = re.compile(r"(?i:(?<![a-z])mps(?![a-z]))|Mps|MPS|float64|\.double\b")
_EXPECTS_NOTHING = re.compile(r"(?i)[^(]*(skip|xfail|expectedFailure)")
_RUNS_ONLY_THERE = re.compile(r"(?i)[^(]*(unless|_?if_?not?(?![a-z])|without)|[^(]*\(\s*not\b|.*!=")


def is_off_mps(module: Module, node: Any) -> bool:
    """It stands in a test that is skipped there, or that needs a process group."""
    if not is_test_file(module):
        return False
    for definition in _definitions_around(module, node):
        if ("skips", definition) not in module.memo:
            calls = [each.value for each in definition.body if isinstance(each, ast.Expr)]
            steps = [*definition.decorator_list, *(call for call in calls if isinstance(call, ast.Call))]
            module.memo["skips", definition] = [step.lineno for step in steps if _skips_mps(module.code(step))]
        if any(line < node.lineno for line in module.memo["skips", definition]):
            return True
    return is_a_distributed_test(module, node)


def is_a_distributed_test(module: Module, node: ast.AST) -> bool:
    """torch has no collectives for mps tensors."""
    return is_test_file(module) and any(
        ("test" in definition.name.lower() and _NEEDS_COLLECTIVES.search(_NO_GROUP.sub("", definition.name)))
        or "pytest.mark.distributed" in map(module.code, definition.decorator_list)
        for definition in _definitions_around(module, node)
    )


def _definitions_around(module: Module, node: ast.AST) -> Iterator[Function | ast.ClassDef]:
    return (parent for _, parent in module.lineage(node) if isinstance(parent, Function | ast.ClassDef))


def _skips_mps(code: str) -> bool:
    """`skipIfMPS`, `skipif(device == "mps")` or `skip_if_lacking(device, torch.float64)`."""
    if not (_EXPECTS_NOTHING.match(code) and (reason := _WHAT_MPS_LACKS.search(code))):
        return False
    return reason[0].lower() != "mps" or not _RUNS_ONLY_THERE.match(code)


def words_skipped_on_mps(conftest: Module) -> Iterator[str]:
    """`gradcheck` of `if "gradcheck" in item.name and "mps" in item.nodeid: item.add_marker(skip)`."""
    for statement in conftest.statements_with(["add_marker("]):
        if not (isinstance(conftest.parent(statement), ast.If) and re.search("skip|xfail", conftest.code(statement))):
            continue
        branches = [(child, parent) for child, parent in conftest.lineage(statement) if isinstance(parent, ast.If)]
        if not all(child in branch.body for child, branch in branches):
            continue
        conditions = [part for _, branch in branches for part in _all_of(branch.test)]
        about_mps = [part for part in conditions if _is_true_on_mps(conftest, part)]
        others = [part for part in conditions if part not in about_mps]
        if about_mps and len(others) == 1 and (word := _word_in_a_name(conftest, others[0])):
            yield word.lower()


def _all_of(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]


def _is_true_on_mps(conftest: Module, condition: ast.expr) -> bool:
    code = conftest.code(condition)
    return bool(MPS_WORD.search(code)) and not re.search(r"\bnot\b|!=", code)


def _word_in_a_name(conftest: Module, condition: Any) -> str | None:
    if not (isinstance(condition, ast.Compare) and isinstance(condition.ops[0], ast.In)):
        return None
    is_a_name = re.search(r"\.(name|originalname|nodeid|keywords)\b", conftest.code(condition.comparators[0]))
    return string(condition.left) if is_a_name else None


def names_around(module: Module, node: ast.AST) -> Iterator[str]:
    """Of the tests that hold a node, and of the argument of a decorator that makes a test from it."""
    for _, parent in module.lineage(node):
        if isinstance(parent, Function) and parent.name.startswith("test"):
            yield from (parent.name, *map(last_name, parent.decorator_list))
        elif isinstance(parent, ast.keyword) and isinstance(module.statement(parent), ast.ClassDef):
            yield parent.arg or ""
