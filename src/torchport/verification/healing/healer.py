"""Finding the cheapest cure that verifies, and applying it to the later calls of this run."""

from __future__ import annotations

from typing import Any

import torch

from torchport.core.events import Events
from torchport.verification.checking.calls import Call
from torchport.verification.explaining.narrowing import Narrowing
from torchport.verification.healing import cures, store
from torchport.verification.healing.store import Cure

_SCOPE_OF_SIGN = {
    **dict.fromkeys(("layout", "offset", "stray-write"), "views"),
    "mixed": "mixed",
    "dtype": "not-float32",
}


def find_cure(narrowing: Narrowing) -> Cure | None:
    sample, signs = narrowing.real, {narrowing.kind, *narrowing.conditions}
    only = tuple(sorted({scope for tag, scope in _SCOPE_OF_SIGN.items() if tag in signs}))
    candidates = ["blocking"] if sample.get("non_blocking") else []
    # A cheap cure could pass by luck if the bug doesn't repeat, or by raising some other error.
    if narrowing.repeats and narrowing.kind != "missing-error":
        may_copy = narrowing.kind == "aliasing" and not sample.op.writes
        candidates += ["contiguous"] * ("views" in only) + ["copy"] * may_copy
        candidates += ["decomposition"] * cures.has_decomposition(sample)
    if narrowing.kind == "missing-error":
        return Cure(sample.op.full_name, "cpu")
    tries = 2 if narrowing.fails_with_made_up_values and not narrowing.is_large else 1
    for method in (*candidates, "cpu"):
        verdicts = [narrowing.replay(each, cures.METHODS[method]) for each in (sample, narrowing.sample)[:tries]]
        if all(verdict is not None and verdict.problem is None for verdict in verdicts):
            return Cure(sample.op.full_name, method, () if method in ("blocking", "contiguous") else only)
    return None


class Healer:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._cures: dict[str, list[Cure]] = {}

    def learn(self, cure: Cure, device: torch.device) -> None:
        known = self._cures.setdefault(cure.op, [])
        if cure not in known:
            known.append(cure)
            store.remember(store.this_machine(device.type), cure)

    def cure_for(self, call: Call) -> Cure | None:
        known = self._cures.get(call.op.full_name)
        return cures.cure_for(call, known) if known else None

    def count(self, cure: Cure) -> None:
        cures.count_use(self._events, cure)

    def apply(self, cure: Cure, call: Call) -> Any:
        self.count(cure)
        return cures.METHODS[cure.method](call)
