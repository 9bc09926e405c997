"""What a program saves once it has moved is on mps, and must still load on other machines."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

from torchport.lint.checkpoints import harmless_name
from torchport.lint.fixing.draft import Change
from torchport.lint.fixing.program import Program
from torchport.lint.rewrite import CannotFix
from torchport.lint.rules.load import add_map_location, is_unmapped


def portable_loads(program: Program) -> Iterator[Change]:
    """Fix the loads that are no finding, or were not selected."""
    saves = [
        draft.module.code(n).lower()
        for draft, n in program.nodes_with(["save("])
        if draft.module.callee(n) == "torch.save"
    ]
    asked = {hit.site.node for _, hit in program.findings("TP011")}
    for draft, call in program.nodes_with(["load"] if saves else []):
        if call in asked or not is_unmapped(draft.module, call) or not draft.is_given:
            continue
        word = harmless_name(draft.module, call).lower()
        is_silenced = any(hit.site.node is call and not hit.is_wanted for hit in draft.hits)
        if not is_silenced and word != "bytesio" and any(word in save for save in saves):
            with contextlib.suppress(CannotFix):
                yield program.rewrite(draft, call, partial(add_map_location, call))
