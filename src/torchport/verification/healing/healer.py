"""Finding the cheapest cure that verifies, and applying it to the later calls of this run."""

from __future__ import annotations

from typing import Any

import torch

from torchport.core.events import Events
from torchport.verification.checking.calls import Call
from torchport.verification.explaining.narrowing import Narrowing
from torchport.verification.explaining.saved_arguments import replay
from torchport.verification.healing import cures, store
from torchport.verification.healing.store import Cure

_SCOPE_OF_SIGN = {
    **dict.fromkeys(("layout", "offset", "stray-write"), "views"),
    "mixed": "mixed",
    "dtype": "not-float32",
}


def find_remedy(narrowing: Narrowing) -> Cure | None:
    sample, signs = narrowing.real, {narrowing.kind, *narrowing.conditions}
    only = tuple(sorted({scope for tag, scope in _SCOPE_OF_SIGN.items() if tag in signs}))
    candidates = ["blocking"] if sample.get("non_blocking") else []
    # A cheap cure could pass by luck if the bug doesn't repeat, or by raising some other error.
    if narrowing.repeats and narrowing.kind != "missing-error":
        candidates += ["contiguous"] * ("views" in only) + ["decomposition"] * cures.has_decomposition(sample)
    if narrowing.kind == "missing-error":
        return Cure(sample.op.full_name, "cpu")
    tries = 2 if narrowing.is_disguised and not narrowing.is_large else 1
    for cure in (*candidates, "cpu"):
        verdicts = [replay(each, cures.METHODS[cure]) for each in (sample, narrowing.sample)[:tries]]
        if all(verdict is not None and verdict.problem is None for verdict in verdicts):
            return Cure(sample.op.full_name, cure, () if cure in ("blocking", "contiguous") else only)
    return None


class Healer:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._remedies: dict[str, list[Cure]] = {}

    def learn(self, remedy: Cure, device: torch.device) -> None:
        known = self._remedies.setdefault(remedy.op, [])
        if remedy not in known:
            known.append(remedy)
            store.remember(store.this_machine(device.type), remedy)

    def remedy_for(self, call: Call) -> Cure | None:
        known = self._remedies.get(call.op.full_name)
        return cures.remedy_for(call, known) if known else None

    def count(self, remedy: Cure) -> None:
        cures.count_use(self._events, remedy)

    def apply(self, remedy: Cure, call: Call) -> Any:
        self.count(remedy)
        return cures.METHODS[remedy.cure](call)
