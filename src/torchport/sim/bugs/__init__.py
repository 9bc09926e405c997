"""Wrong kernels that Macs really had. Each is described in data/bugs.json, and is the rule of the same name here.

A rule reproduces the reported trigger and symptom, not the wrong digits. Listing the bugs imports no torch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torchport.sim.tables import bug_catalog as catalog

if TYPE_CHECKING:
    from torchport.sim.rules import Rule


def listing() -> str:
    bugs = catalog()
    width = max(map(len, bugs))
    rows = (
        f"{name:<{width}}  {bug['op']}: {bug['effect']} ({bug['versions']}) {bug['link']}" for name, bug in bugs.items()
    )
    return "\n".join(rows)


def rules(names: Sequence[str]) -> list[Rule]:
    if not names:
        return []
    from torchport.sim.bugs import dtypes, history, strides, values

    everything = {**vars(dtypes), **vars(history), **vars(strides), **vars(values)}
    return [everything[name.replace("-", "_")] for name in names]
