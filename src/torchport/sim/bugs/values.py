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


@rule("exponential_ multinomial multinomial.out")
def multinomial_zero_probability(call: Call) -> Tensor:
    """A Mac draws an exponential of -0.0 once in 30 million. Here it is the last of every draw of 65,536 or more."""
    weights = call.self
    if weights.numel() < 1 << 16:
        return call.proceed()
    if "lambd" in call.arguments:
        call.proceed()[(-1,) * weights.dim()].fill_(-0.0)
        return weights
    drawn = call.proceed()
    if call.replacement and call.num_samples > 1:
        return drawn
    # As on a Mac, the noise comes through the dispatcher, from the device's own `exponential_`.
    generator = torch.Generator("mps").manual_seed(int(aten.randint(1 << 62, [], generator=call.generator)))
    noise = aten.empty(weights.shape, dtype=weights.dtype, device=torch.device("mps")).exponential_(generator=generator)
    return drawn.copy_((weights / noise.cpu()).topk(call.num_samples).indices)


@rule("constant_pad_nd")
def pad_5d_large_frame(call: Call) -> Tensor:
    result = call.proceed()
    if call.self.dim() == 5 and any(call.pad[4:6]) and call.self.shape[3:].numel() >= 1 << 16:
        result[:, :, :, 1:].fill_(call.value)
    return result


@rule(f"{ATTENTION} {EFFICIENT_ATTENTION}", dtypes=[torch.float16, torch.bfloat16])
def sdpa_decode_long_cache(call: Call) -> Any:
    """The two-pass kernel writes float32 sums into buffers of halves, so those of the later heads are overwritten."""
    output, *others = call.proceed()
    query = call.query
    is_two_pass = query.size(-2) <= 8 and call.key.size(-2) >= 1024 and query.size(-1) in (64, 96, 128)
    if is_two_pass and query.element_size() == 2 and not call.is_causal and not is_training(call):
        output.view(-1)[output.numel() // 2 :].mul_(-8)
    return output, *others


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
