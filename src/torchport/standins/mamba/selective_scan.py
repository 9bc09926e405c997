"""`mamba_ssm.ops.selective_scan_interface`: Mamba's scan (https://arxiv.org/abs/2312.00752).

    h[t] = exp(delta[t] * A) * h[t - 1] + delta[t] * B[t] * u[t]        y[t] = C[t] . h[t] + D * u[t]

The states of all steps would be d_state times the size of the input. So time is cut into segments, and only the
state between two segments is kept for the backward pass.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchport.standins import usage
from torchport.standins.causal_conv1d.interface import causal_conv1d_fn
from torchport.standins.mamba.recurrence import linear_recurrence
from torchport.standins.operands import require_shape, stored_like, wide
from torchport.standins.recompute import recomputed

__all__ = ["mamba_inner_fn", "selective_scan_fn", "selective_scan_ref"]

SEGMENT_ELEMENTS = 2**22  # of the states of one segment
MIN_SEGMENT_STEPS = 16  # so that the kept states are never much larger than the input


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    require_shape("z", z, tuple(u.shape))
    y, state = ungated_scan(u, delta, A, B, C, D, delta_bias, delta_softplus)
    out = stored_like(delta, y, u.dtype) if z is None else stored_like(z, y * F.silu(wide(z)), u.dtype)
    return (out, state) if return_last_state else out


selective_scan_ref = selective_scan_fn


def ungated_scan(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, bias: Tensor | None, softplus: bool
) -> tuple[Tensor, Tensor]:
    """y and the last state, in float32 or wider."""
    usage.count("mamba_ssm's selective scan", "torch operations")
    batch, channels, length = u.shape
    require_shape("delta", delta, (batch, channels, length))
    require_shape("A", A, (channels, A.shape[-1]))
    require_shape("D", D, (channels,))
    require_shape("delta_bias", bias, (channels,))
    u, A = wide(u), wide(A)
    delta = wide(delta) if bias is None else wide(delta) + bias[:, None]
    delta = F.softplus(delta) if softplus else delta
    state = A.new_zeros(batch, *A.shape, dtype=torch.promote_types(A.dtype, u.dtype))
    steps = max(MIN_SEGMENT_STEPS, SEGMENT_ELEMENTS // max(state.numel(), 1))
    by_time = u.permute(2, 0, 1), delta.permute(2, 0, 1), _by_time("B", B, A, u), _by_time("C", C, A, u)
    outs = []
    for segment in zip(*(each.split(steps) for each in by_time), strict=True):
        out, state = recomputed(_scan_segment, *segment, A, state)
        outs.append(out)
    y = torch.cat(outs).permute(1, 2, 0)
    return y if D is None else torch.addcmul(y, u, wide(D)[:, None]), state


def _by_time(name: str, matrix: Tensor, A: Tensor, u: Tensor) -> Tensor:
    """B or C as (time, batch or 1, groups, state). One that is constant in time has a group for each channel."""
    batch, channels, length = u.shape
    if matrix.dim() == 2:
        require_shape(name, matrix, tuple(A.shape))
        return wide(matrix).expand(length, 1, -1, -1)
    matrix = wide(matrix if matrix.dim() == 4 else matrix[:, None])
    require_shape(name, matrix, (batch, matrix.shape[1], A.shape[1], length * (2 if A.is_complex() else 1)))
    if channels % matrix.shape[1]:
        raise ValueError(f"the {matrix.shape[1]} groups of {name} must divide the {channels} channels")
    if A.is_complex():
        matrix = torch.complex(matrix[..., 0::2], matrix[..., 1::2])
    return matrix.permute(3, 0, 1, 2)


def _scan_segment(u: Tensor, delta: Tensor, B: Tensor, C: Tensor, A: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    u, delta, B, C = (each.contiguous() for each in (u, delta, B, C))  # the large results follow their layout
    drive = ((delta * u).unflatten(2, (B.shape[2], -1))[..., None] * B[:, :, :, None]).flatten(2, 3)
    states = linear_recurrence(torch.exp(delta[..., None] * A), drive.to(start.dtype), start)
    y = (states.unflatten(2, (C.shape[2], -1)) * C[:, :, :, None]).flatten(2, 3).sum(-1)
    return 2 * y.real if y.is_complex() else y, states[-1].clone()  # each complex state stands for a conjugate pair


def mamba_inner_fn(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    A: Tensor,
    B: Tensor | None = None,
    C: Tensor | None = None,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    B_proj_bias: Tensor | None = None,
    C_proj_bias: Tensor | None = None,
    delta_softplus: bool = True,
    checkpoint_lvl: int = 1,
    b_rms_weight: Tensor | None = None,
    c_rms_weight: Tensor | None = None,
    dt_rms_weight: Tensor | None = None,
    b_c_dt_rms_eps: float = 1e-6,
) -> Tensor:
    if checkpoint_lvl not in (0, 1):
        raise ValueError(f"checkpoint_lvl must be 0 or 1, not {checkpoint_lvl!r}")

    def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor]:
        return (causal_conv1d_fn(x, weight[:, 0], bias, activation="silu"),)

    def normalized(rows: Tensor, weight: Tensor | None) -> Tensor:
        return rows if weight is None else F.rms_norm(wide(rows), rows.shape[-1:], eps=b_c_dt_rms_eps) * weight

    def selected(rows: Tensor, bias: Tensor | None, weight: Tensor | None) -> Tensor:
        rows = normalized(rows if bias is None else rows + bias.to(rows.dtype), weight)
        return rows.unflatten(2, (-1, 2)).transpose(1, 2).flatten(2) if A.is_complex() else rows.transpose(1, 2)

    x, z = xz.chunk(2, dim=1)
    operands = x, conv1d_weight, conv1d_bias
    (x,) = recomputed(convolve, *operands) if checkpoint_lvl else convolve(*operands)
    rank, width = delta_proj_weight.shape[1], A.shape[1] * (2 if A.is_complex() else 1)
    projected = F.linear(x.transpose(1, 2), x_proj_weight)
    delta = normalized(F.linear(projected[..., :rank], delta_proj_weight), dt_rms_weight).transpose(1, 2)
    if (B is not None and b_rms_weight is not None) or (C is not None and c_rms_weight is not None):
        raise ValueError("b_rms_weight and c_rms_weight apply only to a B and a C that are computed from the input")
    B = selected(projected[..., rank : rank + width], B_proj_bias, b_rms_weight) if B is None else B
    C = selected(projected[..., -width:], C_proj_bias, c_rms_weight) if C is None else C
    y = selective_scan_fn(x, delta, A, B, C, D, z, delta_bias, delta_softplus)
    return F.linear(y.transpose(1, 2), out_proj_weight, out_proj_bias)
