"""Questions about a whole group of files."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

from torchport.lint.engine import Hit
from torchport.lint.fixing.draft import Change, Draft
from torchport.lint.fixing.scripted import is_scriptable, scripted_functions
from torchport.lint.module import Function, last_name
from torchport.lint.rewrite import CannotFix, Rewrite, Surroundings
from torchport.lint.uses import use_of
from torchport.lint.values import cuda_name, is_tensor, method, receiver, string


class Program:
    """Valid for one round of edits."""

    def __init__(self, drafts: list[Draft], selected: frozenset[str] | None = None) -> None:
        self.drafts, self._selected = drafts, selected
        self.held = ""  # why nothing may be sent to the machine's GPU
        self._mentioned: dict[re.Pattern[str], bool] = {}
        self._definitions: dict[str, list[tuple[Draft, Any]]] = {}

    def findings(self, *codes: str) -> list[tuple[Draft, Hit]]:
        """Those that the user asked to have fixed."""
        found = ((draft, hit) for draft, hit in self.all_findings(*codes) if draft.is_given)
        return [(draft, hit) for draft, hit in found if self._selected is None or hit.code in self._selected]

    def all_findings(self, *codes: str) -> list[tuple[Draft, Hit]]:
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

    @cached_property
    def _patched_cuda(self) -> str:
        """Where the program makes `.cuda()` work without CUDA."""
        for draft, node in self.nodes_with([".cuda"]):
            is_store = isinstance(node, ast.Attribute) and node.attr == "cuda" and isinstance(node.ctx, ast.Store)
            if is_store and draft.module.dotted(node).startswith("torch."):
                return draft.where(node)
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

    def fix(self, draft: Draft, hit: Hit) -> Change:
        node = hit.site.node
        if hit.site.fix is None or not hit.is_wanted:
            raise CannotFix("")
        if method(node) == "cuda" and self._patched_cuda:
            raise CannotFix(f"{self._patched_cuda} replaces `.cuda()`")
        if method(node) == "cuda" and self._own_mover and not is_tensor(draft.module, receiver(node)):
            raise CannotFix(f"{self._own_mover}, so `.to()` may do something else")
        for other, comparison in self.comparisons(draft, hit):
            if isinstance(comparison.ops[0], ast.In | ast.NotIn):
                raise CannotFix(f"{other.where(comparison)} expects the name to be CUDA's")
        return self.rewrite(draft, node, hit.site.fix)

    def rewrite(self, draft: Draft, node: Any, change: Callable[[Rewrite], object]) -> Change:
        if draft.lock:
            raise CannotFix(draft.lock)
        surroundings = Surroundings(
            draft.oldest,
            draft.helper,
            is_imported=bool(draft.importers),
            mentions=self._mentions,
            held=self.held,
            use_elsewhere=partial(self._use_elsewhere, draft),
        )
        change(rewrite := Rewrite(draft.module, node, surroundings))
        if (where := self._scripted.get(draft.module.scope(node))) and not is_scriptable(rewrite.edits):
            raise CannotFix(f"TorchScript compiles this function, at {where}, and cannot ask for a device")
        return draft, rewrite.edits

    def _mentions(self, pattern: re.Pattern[str]) -> bool:
        if pattern not in self._mentioned:
            self._mentioned[pattern] = any(pattern.search(draft.source.text) for draft in self.drafts)
        return self._mentioned[pattern]

    @cached_property
    def _scripted(self) -> dict[ast.AST, str]:
        return scripted_functions(self.drafts)

    def _use_elsewhere(self, draft: Draft, variable: ast.expr) -> str:
        name, is_attribute = last_name(variable), isinstance(variable, ast.Attribute)
        if not is_attribute and draft.module.scope(variable) is not draft.module.tree:
            return ""
        for other, node in self.nodes_with([name]):
            module = other.module
            if other is draft:  # from a subclass, or through another name for the object
                is_use = (
                    is_attribute
                    and isinstance(node, ast.Attribute)
                    and module.definitions(node) != module.definitions(variable)
                )
            elif isinstance(node, ast.Attribute):
                is_use = is_attribute or (bool(module.dotted(node)) and bool(draft.importers))
            else:
                is_use = not is_attribute and bool(draft.importers) and not module.definitions(node)
            if is_use and real_name(other, node) == name and not module.dotted(node).startswith(("torch.", "numpy.")):
                return other.where(node)
        return ""


def real_name(draft: Draft, node: ast.AST) -> str:
    """The last part of a name, as it was before `import ... as`."""
    return re.sub(r".*\.", "", draft.module.dotted(node)) or last_name(node)
