"""`mamba_ssm.ops.triton.selective_state_update`: one step of either scan, for decoding."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from torchport.standins import usage
from torchport.standins.operands import require_shape, wide

__all__ = ["selective_state_update"]


@torch.no_grad()
def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
) -> Tensor:
    if state_batch_indices is not None:
        require_shape("state_batch_indices", state_batch_indices, (len(x),))
        rows = (state_batch_indices >= 0).nonzero()[:, 0]  # the others are padding
        slots, out = state_batch_indices[rows].long(), torch.zeros_like(x)
        states, gate = state[slots], None if z is None else z[rows]
        out[rows] = selective_state_update(
            states, x[rows], dt[rows], A, B[rows], C[rows], D, gate, dt_bias, dt_softplus
        )
        state[slots] = states
        return out
    usage.count("mamba_ssm's state update", "torch operations")
    for name, tensor in (("x", x), ("dt", dt), ("z", z)):
        require_shape(name, tensor, tuple(state.shape[:-1]))
    for name, tensor in (("D", D), ("dt_bias", dt_bias)):
        require_shape(name, tensor, tuple(state.shape[1:-1]))
    require_shape("A", A, tuple(state.shape[1:]))
    require_shape("C", C, tuple(B.shape))
    dt = wide(dt) if dt_bias is None else wide(dt) + dt_bias
    dt = F.softplus(dt) if dt_softplus else dt
    after = state * torch.exp(dt[..., None] * A) + (dt * x)[..., None] * _for_each_head(B, state)
    state.copy_(after)
    y = (after * _for_each_head(C, state)).sum(-1)
    y = y if D is None else y + wide(x) * D
    return (y if z is None else y * F.silu(wide(z))).to(x.dtype)


def _for_each_head(matrix: Tensor, state: Tensor) -> Tensor:
    """B or C, shaped to multiply the state, which has heads if it has four dimensions."""
    matrix = matrix if matrix.dim() == 3 else matrix[:, None]
    heads, groups = state.shape[1] if state.dim() == 4 else 1, matrix.shape[1]
    require_shape("B", matrix, (len(state), groups, state.shape[-1]))
    if heads % groups:
        raise ValueError(f"the {groups} groups of B and C must divide the {heads} heads")
    return matrix.repeat_interleave(heads // groups, 1)[:, :, None] if state.dim() == 4 else matrix
