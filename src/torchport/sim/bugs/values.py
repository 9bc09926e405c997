"""Kernels that go wrong past a size, or for certain values."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.sim.kernels.attention import ATTENTION, additive_mask
from torchport.sim.kernels.efficient_attention import EFFICIENT_ATTENTION, is_training
from torchport.sim.rules import Call, rule

aten = torch.ops.aten


@rule("arange.start_out")
def arange_zeros(call: Call) -> Tensor:
    return call.proceed().zero_()


@rule("sort.stable sort.values_stable", dtypes=[torch.float32])
def argsort_dim0_large(call: Call) -> Any:
    values, indices = call.proceed()
    source = call.self
    if source.dim() > 1 and call.dim % source.dim() == 0 and source.shape[1:].numel() > 1 << 22:
        indices.copy_(aten.arange(source.size(0)).view(-1, *[1] * (source.dim() - 1)))
    return values, indices


@rule("baddbmm baddbmm_ baddbmm.out")
def baddbmm_beta0_nan(call: Call) -> Tensor:
    if call.beta != 0:
        return call.proceed()
    leak = call.self * 0
    return call.proceed().add_(leak)


@rule("index_select")
def embedding_out_of_range(call: Call) -> Tensor:
    """On a Mac, as elsewhere, `embedding` is `index_select` of rows."""
    table, index = call.self, call.index
    if call.dim != 0 or table.dim() != 2 or table.size(0) == 0:
        return call.proceed()
    is_past = index >= table.size(0)
    return call.proceed(index=index.masked_fill(is_past, 0)).masked_fill_(is_past.reshape(-1, 1), 0)


@rule("constant_pad_nd")
def pad_5d_large_frame(call: Call) -> Tensor:
    result = call.proceed()
    if call.self.dim() == 5 and any(call.pad[4:6]) and call.self.shape[3:].numel() >= 1 << 16:
        result[:, :, :, 1:].fill_(call.value)
    return result


@rule(f"{ATTENTION} {EFFICIENT_ATTENTION}")
def sdpa_fully_masked_row(call: Call) -> Any:
    output, *others = call.proceed()
    mask = additive_mask(call.arguments.get("attn_mask", call.arguments.get("attn_bias")), output.dtype)
    if mask is not None and not is_training(call):
        output.masked_fill_(mask.isneginf().all(-1, keepdim=True), float("nan"))
    return output, *others


@rule("topk topk.values")
def topk_over_16(call: Call) -> Any:
    results = call.proceed()
    if call.k > 16:
        for result in results:
            result.narrow(call.dim, 16, call.k - 16).zero_()
    return results
