"""`mamba_ssm.ops.triton.ssd_combined`: Mamba-2's scan (https://arxiv.org/abs/2405.21060).

It is Mamba's recurrence with one decay a head. So a chunk's outputs are a masked product like attention's, plus what
is left of the state before the chunk. Only those states are kept for the backward pass.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchport.standins import usage
from torchport.standins.causal_conv1d.interface import causal_conv1d_fn
from torchport.standins.mamba.gated_norms import rmsnorm_fn
from torchport.standins.operands import require_shape, wide
from torchport.standins.recompute import recomputed

__all__ = ["mamba_chunk_scan_combined", "mamba_split_conv1d_scan_combined"]


def mamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
    state_dtype: torch.dtype | None = None,
) -> Any:
    usage.count("mamba_ssm's chunk scan", "torch operations")
    (batch, length, heads, width), (groups, size) = x.shape, B.shape[2:]
    require_shape("dt", dt, (batch, length, heads))
    require_shape("A", A, (heads,))
    require_shape("B", B, (batch, length, groups, size))
    require_shape("C", C, (batch, length, groups, size))
    require_shape("D", D, (heads,), (heads, width))
    require_shape("z", z, tuple(x.shape))
    require_shape("dt_bias", dt_bias, (heads,))
    require_shape("initial_states", initial_states, (batch, heads, width, size))
    require_shape("seq_idx", seq_idx, (batch, length))
    if heads % groups:
        raise ValueError(f"the {groups} groups of B and C must divide the {heads} heads")
    if return_varlen_states and (cu_seqlens is None or batch != 1):
        raise ValueError("return_varlen_states needs cu_seqlens and a batch of 1")
    dt = wide(dt) if dt_bias is None else wide(dt) + dt_bias
    dt = (F.softplus(dt) if dt_softplus else dt).clamp(*dt_limit)
    state = dt.new_zeros(batch, heads, width, size) if initial_states is None else wide(initial_states)
    # Whether a step starts a sequence. The initial state belongs to sequence 0.
    starts = torch.zeros_like(dt[..., 0], dtype=torch.bool) if seq_idx is None else seq_idx != F.pad(seq_idx, (1, -1))
    # A chunk also ends with each sequence whose state is asked for.
    ends = cu_seqlens.tolist()[1:] if return_varlen_states and cu_seqlens is not None else []
    cuts = sorted({*range(0, length, chunk_size), *ends, length})
    sizes = [stop - start for start, stop in itertools.pairwise(cuts)]
    outs, states = [], {0: state}
    for stop, *chunk in zip(cuts[1:], *(each.split(sizes, 1) for each in (x, dt, B, C, starts)), strict=True):
        out, state = recomputed(functools.partial(_scan_chunk, state_dtype), *chunk, wide(A), state)
        outs.append(out)
        if stop in ends:
            states[stop] = state
    y = torch.cat(outs, 1)
    y = y if D is None else y + wide(x) * D.reshape(heads, -1)
    results = [(y if z is None else y * F.silu(wide(z))).to(x.dtype)]
    if return_final_states:
        results.append(state)
    if return_varlen_states:
        results.append(torch.cat([states[end] for end in ends]).to(state_dtype or C.dtype))
    return tuple(results) if len(results) > 1 else results[0]


def _scan_chunk(
    state_dtype: torch.dtype | None, x: Tensor, dt: Tensor, B: Tensor, C: Tensor, starts: Tensor, A: Tensor, h: Tensor
) -> tuple[Tensor, Tensor]:
    x, dt, B, C = (wide(each).transpose(1, 2) for each in (x, dt, B, C))  # (batch, heads or groups, time, ...)
    repeats, steps = x.shape[1] // B.shape[1], torch.arange(x.shape[2], device=x.device)
    sequence = starts.cumsum(1)[:, None]  # 0 for the one that the state belongs to
    log_decay = (dt * A[:, None]).cumsum(-1)
    hidden = (steps[:, None] < steps) | (sequence[..., :, None] != sequence[..., None, :])
    decay = (log_decay[..., :, None] - log_decay[..., None, :]).masked_fill(hidden, -math.inf).exp()
    carried = log_decay.exp().masked_fill(sequence > 0, 0)[..., None]
    drive, scores = x * dt[..., None], (C @ B.mT).repeat_interleave(repeats, 1)
    B, C = B.repeat_interleave(repeats, 1), C.repeat_interleave(repeats, 1)
    y = (scores * decay) @ drive + carried * (C @ h.to(state_dtype or h.dtype).to(C.dtype).mT)
    return y.transpose(1, 2), carried[:, :, -1:] * h + (drive * decay[:, :, -1, :, None]).mT @ B


def mamba_split_conv1d_scan_combined(
    zxbcdt: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    dt_bias: Tensor,
    A: Tensor,
    D: Tensor,
    chunk_size: int,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    activation: str | None = "silu",
    rmsnorm_weight: Tensor | None = None,
    rmsnorm_eps: float = 1e-6,
    outproj_weight: Tensor | None = None,
    outproj_bias: Tensor | None = None,
    headdim: int | None = None,
    ngroups: int = 1,
    norm_before_gate: bool = True,
    state_dtype: torch.dtype | None = None,
) -> Any:
    if (headdim := D.shape[1] if D.dim() == 2 else headdim) is None:
        raise ValueError("headdim is needed when D has one dimension")
    if outproj_weight is None and outproj_bias is not None:
        raise ValueError("outproj_bias needs outproj_weight")
    heads, inner, mixed = len(D), len(D) * headdim, len(conv1d_weight)
    mlp = (zxbcdt.shape[-1] - inner - mixed - heads) // 2
    mlp_gate, mlp_value, z, xBC, dt = zxbcdt.split([mlp, mlp, inner, mixed, heads], -1)
    xBC = causal_conv1d_fn(xBC.mT, conv1d_weight, conv1d_bias, seq_idx, activation=activation).mT
    x, B, C = split_heads(xBC, heads, headdim, ngroups)
    gate = z.reshape(x.shape) if rmsnorm_weight is None else None
    options: Any = dict(dt_softplus=True, dt_limit=dt_limit, return_final_states=True, state_dtype=state_dtype)
    y, state = mamba_chunk_scan_combined(
        x, dt, A, B, C, chunk_size, D, gate, dt_bias, initial_states, seq_idx, **options
    )
    y = y.flatten(2)
    if rmsnorm_weight is not None:
        y = rmsnorm_fn(y, rmsnorm_weight, None, z, rmsnorm_eps, inner // ngroups, norm_before_gate)
    if mlp:
        y = torch.cat([F.silu(mlp_gate) * mlp_value, y], -1)
    y = y if outproj_weight is None else F.linear(y, outproj_weight, outproj_bias)
    return (y, state) if return_final_states else y


def split_heads(xBC: Tensor, heads: int, headdim: int, groups: int) -> tuple[Tensor, Tensor, Tensor]:
    """x by head, and B and C by group, from the last dimension of the convolution's output."""
    B, C = xBC[..., heads * headdim :].unflatten(-1, (2 * groups, -1)).chunk(2, -2)
    return xBC[..., : heads * headdim].unflatten(-1, (heads, headdim)), B, C
