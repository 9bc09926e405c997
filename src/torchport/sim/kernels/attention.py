"""The attention kernel that a Mac uses up to torch 2.15, when no gradient is needed."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.sim.rules import Call, rule

aten = torch.ops.aten
ATTENTION = "_scaled_dot_product_attention_math_for_mps"


def additive_mask(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if mask is None or mask.dtype != torch.bool:
        return mask
    return aten.zeros_like(mask, dtype=dtype).masked_fill(mask.logical_not(), float("-inf"))


def share_heads(query: Tensor, tensor: Tensor) -> Tensor:
    return tensor.repeat_interleave(query.size(-3) // tensor.size(-3), -3)


@rule(ATTENTION)
def attention(call: Call) -> tuple[Tensor, Tensor]:
    output, weights = aten._scaled_dot_product_attention_math.default(
        call.query,
        call.key,
        call.value,
        additive_mask(call.attn_mask, call.query.dtype),
        call.dropout_p,
        call.is_causal,
        scale=call.scale,
        enable_gqa=call.arguments.get("enable_gqa", False),
    )
    return output, weights
