"""Removing `cuda = torch.cuda.is_available()` from a script once the fixes have taken its last use."""

from __future__ import annotations

import ast
import re

from torchport.lint.availability import asks_only_for_cuda
from torchport.lint.fixing.draft import Draft
from torchport.lint.module import Module
from torchport.lint.rewrite import Rewrite, Surroundings
from torchport.lint.source import is_notebook
from torchport.lint.values import targets


def remove_unused_checks(draft: Draft) -> None:
    if draft.importers or is_notebook(draft.source.path):
        return
    module = draft.module
    for statement in module.statements_with(["cuda.is_available"]):
        if (
            len(names := targets(statement)) == 1
            and names[0].isidentifier()
            and not isinstance(module.parent(statement), ast.ClassDef)
        ):
            is_unused = _mentions(module, names[0]) == 1 and not re.search(
                r"(?<!\.)(globals|locals|vars|eval)\(", module.text
            )
            if (
                is_unused
                and asks_only_for_cuda(module, module.assigned(statement))
                and _mentions(Module(draft.original), names[0]) > 1
            ):
                rewrite = Rewrite(module, statement, Surroundings(draft.oldest, draft.helper, is_imported=False))
                rewrite.remove(statement)
                draft.edits += rewrite.edits
    if draft.edits:
        draft.edits.sort()
        draft.apply()


def _mentions(module: Module, name: str) -> int:
    return sum(isinstance(node, ast.Name) and node.id == name for node in module.nodes_with([name]))
