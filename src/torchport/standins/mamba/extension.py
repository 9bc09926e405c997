"""The extension `selective_scan_cuda` of mamba_ssm 1.0 to 2.3, which Mamba's own Python code and its copies call."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchport.standins.mamba.selective_scan import ungated_scan
from torchport.standins.operands import stored_like, wide
from torchport.standins.recompute import gradients

__all__ = ["bwd", "fwd"]


@torch.no_grad()
def fwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
) -> list[Tensor]:
    """The output before the gate, the summary of the scan, and with `z` the gated output.

    The summary interleaves the whole decay with the last state. The kernel has one for every 2,048 steps, of which
    callers read the last; here that is the only one.
    """
    y, state = ungated_scan(u, delta, A, B, C, D, delta_bias, delta_softplus)
    steps = wide(delta) if delta_bias is None else wide(delta) + delta_bias[:, None]
    decay = torch.exp((F.softplus(steps) if delta_softplus else steps).sum(-1, keepdim=True) * A)
    results = [stored_like(delta, y), torch.stack([decay, state], -1).flatten(2)[:, :, None]]
    return results if z is None else [*results, stored_like(z, y * F.silu(wide(z)))]


def bwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    dout: Tensor,
    x: Tensor | None,
    out: Tensor | None,
    dz: Tensor | None,
    delta_softplus: bool,
    recompute_out_z: bool,
) -> list[Any]:
    """The gradients of u, delta, A, B, C, D, delta_bias and z, then the gated output. `x` and `out` are recomputed."""
    outputs = []

    def scan(z: Any, u: Any, delta: Any, A: Any, B: Any, C: Any, D: Any, bias: Any) -> tuple[Tensor]:
        y = ungated_scan(u, delta, A, B, C, D, bias, delta_softplus)[0]
        outputs.append(y if z is None else y * F.silu(wide(z)))
        return (outputs[0],)

    found, du, ddelta, *others = gradients(scan, (z, u, delta, A, B, C, D, delta_bias), (wide(dout),))
    results = [stored_like(u, du), stored_like(delta, ddelta), *others]
    if z is not None:
        results.append(stored_like(z, found) if dz is None else dz.copy_(found))
    return [*results, stored_like(delta, outputs[0].detach())] if recompute_out_z else results
