"""Ops written in terms of other ops, so that they stay on the device. One file a family."""

from __future__ import annotations

from torchport.ops.replacements import (  # noqa: F401
    convolution,
    ctc,
    decompositions,
    distances,
    elementwise,
    float8,
    indexing,
    margin_losses,
    matrices,
    optimizers,
    pooling,
    quantization,
    resizing,
)
from torchport.ops.replacements.table import REPLACEMENTS, Replacement


def find_replacement(name: str) -> Replacement | None:
    """The replacement for "aten::name.overload", if there is one."""
    name = name.removeprefix("aten::")
    packet = name.partition(".")[0]
    return REPLACEMENTS.get(name) or REPLACEMENTS.get(packet) or REPLACEMENTS.get(packet.removesuffix("_"))
