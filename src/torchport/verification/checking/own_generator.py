"""The form of a random op that takes a generator.

Otherwise a check has to borrow the CPU's default generator, and another thread that draws meanwhile gets its numbers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchport.compat.private_attributes import schema_of
from torchport.verification.checking.calls import Op


def _dropout(input: Tensor, p: float, train: bool | None, *, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(input, dtype=torch.bool).bernoulli_(1 - p, generator=generator)
    return (input * mask).mul_(1 / (1 - p) if p < 1 else 0.0), mask


def _parameters(overload: Any) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in schema_of(overload).arguments]


@functools.lru_cache(maxsize=256)
def taking_generator(op: Op) -> Callable[..., Any] | None:
    """It is called as `op` is, with `generator=` added. None if torch has no such form."""
    if op.full_name == "aten::native_dropout":
        return _dropout
    packet, own = op.overload.overloadpacket, _parameters(op.overload)
    for overload in (getattr(packet, name) for name in packet.overloads()):
        parameters = _parameters(overload)
        if len(parameters) > len(own) and [each for each in parameters if each[0] != "generator"] == own:
            return overload
    return None
