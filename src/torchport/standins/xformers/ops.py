"""`xformers.ops.memory_efficient_attention` of xformers 0.0.20 to 0.0.32, from its documented behaviour."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.standins import attention, usage
from torchport.standins.xformers.biases import AttentionBias, BlockDiagonalMask

__version__ = "0.0.32+torchport"
__all__ = [
    "AttentionOp",
    "AttentionOpBase",
    "MemoryEfficientAttentionCutlassFwdFlashBwOp",
    "MemoryEfficientAttentionCutlassOp",
    "MemoryEfficientAttentionFlashAttentionOp",
    "memory_efficient_attention",
    "memory_efficient_attention_forward",
    "unbind",
]


class AttentionOpBase:
    """A choice between CUDA's kernels, which all compute the same."""

    SUPPORTED_DTYPES = frozenset({torch.float16, torch.bfloat16, torch.float32})

    @classmethod
    def is_available(cls) -> bool:
        return True


FwOp = BwOp = AttentionOpBase
AttentionOp = tuple[type[AttentionOpBase] | None, type[AttentionOpBase] | None]
MemoryEfficientAttentionCutlassOp = MemoryEfficientAttentionFlashAttentionOp = (FwOp, BwOp)
MemoryEfficientAttentionCutlassFwdFlashBwOp = (FwOp, BwOp)


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | AttentionBias | None = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """Tensors are (batch, position, feature), with a head axis, or group and head axes, before the last."""
    usage.count("xformers.ops.memory_efficient_attention", "scaled_dot_product_attention")
    if not (3 <= query.dim() == key.dim() == value.dim() <= 5):
        shapes = ", ".join(str(tuple(each.shape)) for each in (query, key, value))
        raise ValueError(f"query, key and value must all be BMK, BMHK or BMGHK, not {shapes}")
    if attn_bias is not None and not isinstance(attn_bias, Tensor | AttentionBias):
        raise TypeError(f"attn_bias must be a tensor or an AttentionBias, not {type(attn_bias).__name__}")
    heads = query.shape[2:-1]
    q, k, v = (_heads_first(each, heads) for each in (query, key, value))
    if isinstance(attn_bias, BlockDiagonalMask):
        out = _attend_blocks(q, k, v, attn_bias, scale, p)
    else:
        out = attention.attend(q, k, v, None if attn_bias is None else _rows_of(attn_bias, q, k, heads), scale, p)
    return out.transpose(1, 2).reshape(*query.shape[:-1], value.shape[-1]).contiguous().to(output_dtype or query.dtype)


memory_efficient_attention_forward = memory_efficient_attention


def unbind(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    return x.unbind(dim)


def _rows_of(bias: Tensor | AttentionBias, q: Tensor, k: Tensor, heads: torch.Size) -> attention.Bias:
    def rows_of_bias(rows: slice) -> Tensor:
        if isinstance(bias, AttentionBias):
            added = bias.rows(rows, q.shape[2], k.shape[2], q.dtype, q.device)
        else:
            added = bias.expand(*bias.shape[:-2], q.shape[2], k.shape[2])[..., rows, :]
        if added.dim() == 2:
            return added
        return added.expand(len(q), *heads, -1, -1).reshape(*q.shape[:2], *added.shape[-2:])

    return rows_of_bias


def _attend_blocks(q: Tensor, k: Tensor, v: Tensor, mask: BlockDiagonalMask, scale: float | None, p: float) -> Tensor:
    """Each run of like sequences is one batch, so that the work does not grow with the square of their number."""
    runs, parts = mask.runs(q.shape[2], k.shape[2]), []
    queries = q.split([run.sequences * run.queries for run in runs], 2)
    keys, values = (each.split([run.sequences * run.room for run in runs], 2) for each in (k, v))
    for run, *tensors in zip(runs, queries, keys, values, strict=True):
        one_q, one_k, one_v = (
            each.unflatten(2, (run.sequences, length)).transpose(1, 2).flatten(0, 1)
            for each, length in zip(tensors, (run.queries, run.room, run.room), strict=True)
        )
        # Places of a cache that were never written are cut off: no bias can hide a NaN there.
        one_k, one_v = one_k[:, :, : run.keys], one_v[:, :, : run.keys]
        bias = None if run.mask is None else _rows_of(run.mask, one_q, one_k, q.shape[1:2])
        out = attention.attend(one_q, one_k, one_v, bias, scale, p)
        parts.append(out.unflatten(0, (len(q), run.sequences)).transpose(1, 2).flatten(2, 3))
    return torch.cat(parts, 2)


def _heads_first(x: Tensor, heads: torch.Size) -> Tensor:
    x = x.expand(*x.shape[:2], *heads, x.shape[-1])
    return x.reshape(*x.shape[:2], heads.numel(), x.shape[-1]).transpose(1, 2)
