"""The attention kernel that a Mac uses up to torch 2.15, when no gradient is needed."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.sim.rules import Call, rule

aten = torch.ops.aten
ATTENTION = "_scaled_dot_product_attention_math_for_mps"
_PREFILL_HEAD_SIZES = (32, 64, 72, 80, 96, 128, 256)  # the shaders in the wheels of 2.13 to 2.15
_MAX_SCORES = 1 << 22


def additive_mask(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if mask is None or mask.dtype != torch.bool:
        return mask
    return aten.zeros_like(mask, dtype=dtype).masked_fill(mask.logical_not(), float("-inf"))


def share_heads(query: Tensor, tensor: Tensor) -> Tensor:
    return tensor.repeat_interleave(query.size(-3) // tensor.size(-3), -3)


def is_fused(call: Call) -> bool:
    """Whether the prefill kernel of torch 2.13 takes the call. Every other kernel makes a tensor of all the scores."""
    query, mask = call.query, call.attn_mask
    return (
        call.profile.torch >= (2, 13)
        and query.size(-2) > 8
        and query.size(-1) == call.value.size(-1)
        and query.size(-1) in _PREFILL_HEAD_SIZES
        and (mask is None or mask.dtype in (torch.bool, query.dtype))
    )


def row_blocks(query: Tensor, key: Tensor) -> list[slice]:
    """So that this machine need not hold the scores that a Mac's kernel does not."""
    step = max(_MAX_SCORES // max(query.shape[:-2].numel() * key.size(-2), 1), 1)
    return [slice(start, start + step) for start in range(0, max(query.size(-2), 1), step)]


def mask_of_rows(mask: Tensor | None, is_causal: bool, rows: slice, query: Tensor, key: Tensor) -> Tensor | None:
    if is_causal:
        hidden = aten.arange(key.size(-2)) > aten.arange(query.size(-2))[rows, None]
        return additive_mask(~hidden, query.dtype)
    return mask if mask is None or mask.dim() < 2 or mask.size(-2) == 1 else mask[..., rows, :]


@rule(ATTENTION)
def attention(call: Call) -> tuple[Tensor, Tensor | None]:
    query, key, mask = call.query, call.key, additive_mask(call.attn_mask, call.query.dtype)

    def attend(query: Tensor, mask: Tensor | None, is_causal: bool) -> tuple[Tensor, Tensor]:
        options = {"scale": call.scale, "enable_gqa": call.arguments.get("enable_gqa", False)}
        math = aten._scaled_dot_product_attention_math.default
        return math(query, key, call.value, mask, call.dropout_p, is_causal, **options)

    if len(blocks := row_blocks(query, key)) == 1 or (call.is_causal and mask is not None):
        output, weights = attend(query, mask, call.is_causal)
        return output, None if is_fused(call) else weights
    parts = (
        attend(query[..., rows, :], mask_of_rows(mask, call.is_causal, rows, query, key), False) for rows in blocks
    )
    return aten.cat([output for output, _ in parts], -2), None
