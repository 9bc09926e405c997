"""`causal_conv1d` 1.6: a short convolution over time, with one filter a channel, that sees only the past."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchport.standins import usage
from torchport.standins.operands import require_shape, stored_like, wide

__all__ = ["causal_conv1d_fn", "causal_conv1d_update"]


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    if isinstance(seq_idx, str):  # the fourth parameter of 1.0, which Vision Mamba and its forks pass by position
        seq_idx, activation = None, seq_idx
    (batch, channels, length), past = x.shape, weight.shape[-1] - 1
    require_shape("seq_idx", seq_idx, (batch, length))
    require_shape("initial_states", initial_states, (batch, channels, past))
    require_shape("final_states_out", final_states_out, (batch, channels, past))
    if seq_idx is not None and (initial_states is not None or return_final_states):
        raise ValueError("seq_idx cannot be combined with initial_states or return_final_states")
    before = x.new_zeros(batch, channels, past) if initial_states is None else initial_states.to(x.dtype)
    history = torch.cat([before, x], -1)
    out = stored_like(x, _convolve(history, weight, bias, activation, seq_idx))
    if not return_final_states:
        return out
    final = history[..., length:]
    return out, final.clone() if final_states_out is None else final_states_out.copy_(final)


@torch.no_grad()
def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    if conv_state_indices is not None:
        require_shape("conv_state_indices", conv_state_indices, (len(x),))
        rows = (conv_state_indices >= 0).nonzero()[:, 0]  # the others are padding
        slots, out = conv_state_indices[rows].long(), torch.zeros_like(x)
        states, lengths = conv_state[slots], None if cache_seqlens is None else cache_seqlens[rows]
        out[rows] = causal_conv1d_update(x[rows], states, weight, bias, activation, lengths)
        conv_state[slots] = states
        return out
    steps = (x if x.dim() == 3 else x[..., None]).to(conv_state.dtype)
    (batch, channels, length), past, kept = steps.shape, weight.shape[-1] - 1, conv_state.shape[-1]
    require_shape("conv_state", conv_state, (batch, channels, max(kept, past)))
    require_shape("cache_seqlens", cache_seqlens, (batch,))
    if cache_seqlens is None:
        history = torch.cat([conv_state, steps], -1)
        conv_state.copy_(history[..., length:])
    else:  # a ring, whose oldest entry is at cache_seqlens
        ring = (cache_seqlens.long()[:, None, None] + torch.arange(kept, device=x.device)).expand_as(conv_state)
        history = torch.cat([conv_state.gather(-1, ring % kept), steps], -1)
        conv_state.copy_(history[..., length:].gather(-1, _inverse(ring + length, kept)))
    return stored_like(x, _convolve(history[..., kept - past :], weight, bias, activation).reshape(x.shape))


def _inverse(ring: Tensor, size: int) -> Tensor:
    """For each slot of a ring, its place in the order from oldest to newest."""
    return (ring - 2 * ring[..., :1]) % size


def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """The last `state_len` rows of each packed sequence, as (sequences, channels, state_len)."""
    usage.count("causal_conv1d", "torch operations")
    rows = cu_seqlens[1:, None].long() + torch.arange(-state_len, 0, device=x.device)
    return x.detach()[rows.clamp(min=0)].masked_fill((rows < cu_seqlens[:-1, None])[..., None], 0).transpose(1, 2)


def causal_conv1d_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    return causal_conv1d_fn(x, weight, bias, None, initial_states, return_final_states, final_states_out, activation)


def _convolve(
    history: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, seq_idx: Tensor | None = None
) -> Tensor:
    """A sum of shifted products, which autocast leaves in float32. `history` starts with width - 1 past steps."""
    usage.count("causal_conv1d", "torch operations")
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"activation must be None, 'silu' or 'swish', not {activation!r}")
    channels, width = history.shape[1], weight.shape[-1]
    require_shape("weight", weight, (channels, width))
    require_shape("bias", bias, (channels,))
    history, weight, length = wide(history), wide(weight), history.shape[-1] - width + 1
    out = history.new_zeros(()) if bias is None else wide(bias)[:, None]
    for tap in range(width):
        values = history[..., tap : tap + length]
        if seq_idx is not None:
            owners = F.pad(seq_idx, (width - 1 - tap, 0), value=-1)[:, :length]
            values = values.masked_fill((owners != seq_idx)[:, None], 0)
        out = torch.addcmul(out, values, weight[:, tap, None])
    out = F.silu(out) if activation else out
    return out if seq_idx is None else out.masked_fill(seq_idx[:, None] < 0, 0)  # padding
