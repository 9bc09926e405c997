"""Questions about a whole group of files."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from torchport.lint.engine import Hit
from torchport.lint.fixing.draft import Change, Draft
from torchport.lint.module import Function, last_name
from torchport.lint.rewrite import CannotFix
from torchport.lint.rules.placement import use_of
from torchport.lint.values import cuda_name, is_tensor, method, receiver, string


class Program:
    """Valid for one round of edits."""

    def __init__(self, drafts: list[Draft]) -> None:
        self.drafts = drafts
        self._definitions: dict[str, list[tuple[Draft, Any]]] = {}

    def findings(self, *codes: str) -> list[tuple[Draft, Hit]]:
        return [(draft, hit) for draft in self.drafts for hit in draft.findings(*codes)]

    def nodes_with(self, words: Iterable[str]) -> Iterator[tuple[Draft, Any]]:
        for draft in self.drafts:
            if present := [word for word in words if word in draft.source.text]:
                yield from ((draft, node) for node in draft.module.nodes_with(present))

    def definitions(self, name: str) -> list[tuple[Draft, Any]]:
        """The functions, methods and classes of that name."""
        if name not in self._definitions:
            nodes = self.nodes_with([f"def {name}", f"class {name}"] if name else [])
            self._definitions[name] = [
                (draft, node)
                for draft, node in nodes
                if isinstance(node, Function | ast.ClassDef) and node.name == name
            ]
        return self._definitions[name]

    def calls_itself(self, draft: Draft, call: Any) -> bool:
        """Whether `call` goes to something that the program defines."""
        if not isinstance(call, ast.Call) or draft.module.callee(call).startswith("torch."):
            return False
        return bool(self.definitions(real_name(draft, call.func)))

    @cached_property
    def _own_mover(self) -> str:
        """Where a class makes `.cuda()` and `.to()` differ."""
        for draft, function in self.definitions("cuda") + self.definitions("to"):
            owner = draft.module.parent(function)
            if isinstance(owner, ast.ClassDef) and (function.name == "cuda" or owner.bases):
                return f"{draft.where(function)} defines its own `{function.name}()`"
        return ""

    def comparisons(self, draft: Draft, hit: Hit) -> list[tuple[Draft, ast.Compare]]:
        """Where a device that `hit` keeps as a string may be compared with "cuda"."""
        node = hit.site.node
        is_string = hit.code == "TP001" and cuda_name(node) and use_of(draft.module, node) == "string"
        return self._comparisons_with_cuda if is_string else []

    @cached_property
    def _comparisons_with_cuda(self) -> list[tuple[Draft, ast.Compare]]:
        return [
            (draft, node)
            for draft, node in self.nodes_with(['"cuda"', "'cuda'"])
            if isinstance(node, ast.Compare)
            and "dev" in last_name(node.left).lower()
            and any(string(part) == "cuda" for part in ast.walk(node))
            and not any(string(part) == "mps" for part in ast.walk(node))
        ]

    def fix(self, draft: Draft, hit: Hit, **options: bool) -> Change:
        node = hit.site.node
        if hit.site.fix is None or not hit.is_wanted:
            raise CannotFix("")
        if method(node) == "cuda" and self._own_mover and not is_tensor(draft.module, receiver(node)):
            raise CannotFix(f"{self._own_mover}, so `.to()` may do something else")
        for other, comparison in self.comparisons(draft, hit):
            if isinstance(comparison.ops[0], ast.In | ast.NotIn):
                raise CannotFix(f"{other.where(comparison)} expects the name to be CUDA's")
        return draft.rewrite(node, hit.site.fix, **options)


def real_name(draft: Draft, node: ast.AST) -> str:
    """The last part of a name, as it was before `import ... as`."""
    return re.sub(r".*\.", "", draft.module.dotted(node)) or last_name(node)
