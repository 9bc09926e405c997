"""The attention ops that a Mac uses from torch 2.16 on, with or without gradients, and its choice between them."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor

from torchport.compat.private_names import (
    _get_flash_sdp_enabled,
    _get_math_sdp_enabled,
    _get_mem_efficient_sdp_enabled,
    _get_sdp_priority_order,
)
from torchport.sim.kernels.attention import mask_of_rows, row_blocks, share_heads
from torchport.sim.mac_errors import mac_error
from torchport.sim.rules import Call, rule

aten = torch.ops.aten
EFFICIENT_ATTENTION = "_scaled_dot_product_efficient_attention"
_MATH, _FLASH, _EFFICIENT = 0, 1, 2  # as in SDPBackend


def is_training(call: Call) -> bool:
    """Before torch 2.16 such a call reached no attention kernel, so none of that kernel's bugs."""
    return call.arguments.get("compute_log_sumexp", False)


def _objection(call: Call) -> str | None:
    query, key, value = call.query, call.key, call.value
    if not (_get_mem_efficient_sdp_enabled() or _get_flash_sdp_enabled()):
        return "it is disabled"
    if call.dropout_p > 0:
        return "it does not support dropout"
    if not query.is_floating_point():
        return "it only supports floating point inputs"
    if min(query.dim(), key.dim(), value.dim()) < 3:
        return "it requires inputs with a heads dimension"
    if key.size(-3) != value.size(-3):
        return "key and value have different numbers of heads"
    if not call.enable_gqa and key.size(-3) != 1 and query.size(-3) != key.size(-3):
        return "query and key have different numbers of heads and enable_gqa is not set"
    return None


@rule("_fused_sdp_choice")
def choice(call: Call) -> int:
    """native/attention.h calls this too, with device tensors."""
    is_on = {
        _MATH: _get_math_sdp_enabled(),
        _FLASH: _get_flash_sdp_enabled(),
        _EFFICIENT: _get_mem_efficient_sdp_enabled(),
    }
    if objection := _objection(call):
        if not is_on[_MATH]:
            raise mac_error("sdpa_no_kernel", reason=objection)
        return _MATH
    if next(backend for backend in _get_sdp_priority_order() if is_on.get(backend)) == _MATH:
        return _MATH
    if not is_on[_EFFICIENT] and ("sdpa_no_flash" not in call.history or torch.is_warn_always_enabled()):
        call.history["sdpa_no_flash"] = True
        warnings.warn(mac_error("sdpa_no_flash"), stacklevel=1)  # type: ignore[call-overload]
    return _EFFICIENT


def _operands(call: Call) -> tuple[Tensor, Tensor, Tensor]:
    query = call.query.float()
    return query, share_heads(query, call.key.float()), share_heads(query, call.value.float())


def _scale(call: Call) -> float:
    return max(call.query.size(-1), 1) ** -0.5 if call.scale is None else call.scale


def _scores(call: Call, query: Tensor, key: Tensor, rows: slice = slice(None)) -> Tensor:
    scores = (query[..., rows, :] @ key.mT).mul_(_scale(call))
    mask = mask_of_rows(call.attn_bias, call.is_causal, rows, query, key)
    return scores if mask is None else scores + mask


@rule(EFFICIENT_ATTENTION)
def forward(call: Call) -> tuple[Tensor, ...]:
    """The shapes are those of the op's meta function for mps."""
    if call.is_causal and call.attn_bias is not None:
        raise mac_error("sdpa_mask_and_causal")
    query, key, value = _operands(call)
    outputs, sums = [], []
    for block in row_blocks(query, key):
        scores = _scores(call, query, key, block)
        outputs.append(aten._safe_softmax.default(scores, -1) @ value)
        sums += [scores.logsumexp(-1)] if call.compute_log_sumexp else []
    output = aten.cat(outputs, -2).to(call.query.dtype).contiguous()
    rows = output.shape[:-1]
    totals = aten.cat(sums, -1).expand(rows) if sums else query.new_empty([*rows[:-1], 0])
    seed, offset = (query.new_zeros([], dtype=torch.int64) for _ in range(2))
    return output, totals.contiguous(), seed, offset


def _summed_to(grad: Tensor, operand: Tensor, *, shares_heads: bool) -> Tensor:
    if shares_heads:
        grad = grad.unflatten(-3, (operand.size(-3), -1)).sum(-3)
    return grad.sum_to_size(operand.shape).to(operand.dtype, copy=True, memory_format=torch.contiguous_format)


@rule(f"{EFFICIENT_ATTENTION}_backward")
def backward(call: Call) -> tuple[Any, ...]:
    if call.logsumexp.shape != call.out.shape[:-1]:
        raise mac_error("sdpa_no_logsumexp")
    query, key, value = _operands(call)
    grad = call.grad_out_.float()
    weights = aten._safe_softmax.default(_scores(call, query, key), -1)
    grad_weights = grad @ value.mT
    grad_scores = weights * (grad_weights - (grad_weights * weights).sum(-1, keepdim=True))
    gradients = (
        (grad_scores @ key * _scale(call), call.query, False),
        (grad_scores.mT @ query * _scale(call), call.key, True),
        (weights.mT @ grad, call.value, True),
        (grad_scores, call.attn_bias, False),
    )
    return tuple(
        _summed_to(gradient, operand, shares_heads=shares_heads) if is_wanted and operand is not None else None
        for (gradient, operand, shares_heads), is_wanted in zip(gradients, call.grad_input_mask, strict=True)
    )
