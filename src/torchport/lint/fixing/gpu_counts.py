"""Work that is shared among `torch.cuda.device_count()` GPUs. Once nothing raises before it, a Mac would skip it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchport.lint.fixing.draft import Draft
from torchport.lint.fixing.program import Program
from torchport.lint.guards import guards_of, knows_mps
from torchport.lint.module import Module, last_name, path_of
from torchport.lint.rewrite import Rewrite
from torchport.lint.values import targets

_SHOWS = re.compile(r"print|format|info|debug|warn(ing)?|log|str|bool|max")
_ASKS_FOR_SEVERAL = re.compile(r"(==|!=|>|<=) *1|(>=|<) *2")


class Count(NamedTuple):
    draft: Draft
    call: ast.Call
    is_only_an_amount: bool  # it never stands for "there is CUDA"

    @property
    def problem(self) -> str:
        return f"{self.draft.where(self.call)} shares the work among CUDA's GPUs, and a Mac has none"

    def at_least_one(self, rewrite: Rewrite) -> None:
        rewrite.require_moving()
        rewrite.surround(self.call, "max(1, ", ")")


def gpu_counts(program: Program) -> Iterator[Count]:
    for draft, call in program.nodes_with(["device_count"]):
        module = draft.module
        if module.callee(call) == "torch.cuda.device_count" and not knows_mps(module, call):
            paths = targets(module.parent(call))
            uses = [use for use in module.nodes_with(filter(None, paths)) if path_of(use) and path_of(use) in paths]
            uses = [use for use in uses if isinstance(use.ctx, ast.Load)] if paths else [call]
            if any(_is_an_amount(module, use) for use in uses):
                is_local = all(path.isidentifier() for path in paths) and (
                    module.scope(call) is not module.tree or not draft.importers
                )
                yield Count(draft, call, is_local and not any(_asks_for_cuda(module, use) for use in uses))


def _is_an_amount(module: Module, node: Any) -> bool:
    user = module.parent(node)
    call = module.parent(user) if isinstance(user, ast.keyword) else user
    if not isinstance(call, ast.Call | ast.BinOp) or _SHOWS.fullmatch(last_name(getattr(call, "func", None))):
        return False
    if any(
        guard.owner is not module.statement(node)
        for guard in guards_of(module, node)
        if not _is_an_exit(guard.owner, node)
    ):
        return False
    statement = module.statement(node)
    parts = statement.body if isinstance(statement, ast.For) else [statement]
    calls = (getattr(part.value, "func", None) if isinstance(part, ast.Expr) else None for part in parts)
    return not all(_SHOWS.fullmatch(last_name(function)) for function in calls)


def _is_an_exit(owner: Any, node: Any) -> bool:
    """`if n == 1: return` leaves the code after it to a count of 0 as well."""
    return isinstance(owner, ast.If) and owner.end_lineno < node.lineno and "== 1" in ast.unparse(owner.test)


def _asks_for_cuda(module: Module, node: Any) -> bool:
    user = module.parent(node)
    if isinstance(user, ast.Compare):
        return not _ASKS_FOR_SEVERAL.fullmatch(module.code(user).removeprefix(module.code(node)).strip())
    loop = module.enclosing(node, ast.For)
    if loop is not None and loop.lineno == node.lineno and "cuda" in "".join(map(module.code, loop.body)):
        return True  # lint takes such a loop for a guard
    return isinstance(user, ast.BoolOp | ast.UnaryOp) or node is getattr(user, "test", None)
