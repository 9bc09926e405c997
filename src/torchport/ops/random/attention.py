"""`scaled_dot_product_attention` with dropout, where CUDA would choose its memory-efficient or its plain kernel.

The first serves float32. The masks of the flash and cuDNN kernels, which serve half precision, are not reproduced.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.utils.checkpoint import checkpoint

from torchport.compat.private_names import _DisableAutocast, _get_sdp_priority_order, is_functorch_wrapped_tensor
from torchport.ops.random.source import Source
from torchport.ops.split_attention import MAX_SCORES
from torchport.ops.split_attention.shapes import has_more_scores

aten = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)
_ALIGNMENT = 4  # of a float32 head, from Ampere on
_MAX_HELD = 2**31 - 1  # scores, or their mask, in one buffer. Past that mps is silently wrong


def attend(
    source: Source,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    p: float,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """NotImplemented if CUDA's numbers cannot be had, or if the call is wrong, for which torch has the words."""
    operands = query, key, value
    if p >= 1 or any(each.is_nested or each.dtype != query.dtype or each.dim() < 2 for each in operands):
        return NotImplemented
    if mask is not None and (is_causal or mask.dtype not in (torch.bool, torch.float32, query.dtype)):
        return NotImplemented
    if source.streams.real.type == "mps" and has_more_scores(query, key, _MAX_HELD):
        return NotImplemented
    backend = _backend_on_cuda(query, key, value, mask)
    if backend == SDPBackend.MATH:
        options = {"scale": scale, "enable_gqa": enable_gqa}
        return aten._scaled_dot_product_attention_math(*operands, _as_bias(mask, query), p, is_causal, **options)[0]
    if backend is None or not all(map(_is_plain, operands)):
        return NotImplemented
    dropped = query.new_empty((*query.shape[:-1], key.size(-2)), dtype=torch.bool)
    dropped.bernoulli_(p, generator=source.for_attention)
    query = query * (1 / math.sqrt(query.size(-1)) if scale is None else scale)
    result = _in_blocks(query, key, value, _as_bias(mask, query), dropped, is_causal) * (1 / (1 - p))
    return result.transpose(1, 2).contiguous().transpose(1, 2)  # as CUDA stores it, which a later dropout would show


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__ and not is_functorch_wrapped_tensor(tensor)


def _backend_on_cuda(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> SDPBackend | None:
    """None for a fused kernel in half precision."""
    switches, operands = torch.backends.cuda, (query, key, value)
    is_allowed = {
        SDPBackend.MATH: switches.math_sdp_enabled(),
        SDPBackend.EFFICIENT_ATTENTION: switches.mem_efficient_sdp_enabled(),
        SDPBackend.FLASH_ATTENTION: switches.flash_sdp_enabled(),
        SDPBackend.CUDNN_ATTENTION: switches.cudnn_sdp_enabled(),
    }
    if not all(each.dim() == 4 for each in operands) or query.dtype not in (torch.float32, *_HALVES):
        return SDPBackend.MATH
    if query.dtype in _HALVES:
        return SDPBackend.MATH if is_allowed.pop(SDPBackend.MATH) and not any(is_allowed.values()) else None
    order = _get_sdp_priority_order()
    math_comes_first = order.index(SDPBackend.MATH.value) < order.index(SDPBackend.EFFICIENT_ATTENTION.value)
    is_efficient = (
        is_allowed[SDPBackend.EFFICIENT_ATTENTION]
        and not (math_comes_first and is_allowed[SDPBackend.MATH])
        and all(each.shape[:2] == query.shape[:2] and each.numel() for each in operands)
        and all(each.size(-1) % _ALIGNMENT == 0 and each.stride(-1) == 1 for each in operands)
        and (mask is None or (mask.dim() > 0 and mask.stride(-1) == 1))
    )
    return SDPBackend.EFFICIENT_ATTENTION if is_efficient else SDPBackend.MATH


def _as_bias(mask: Tensor | None, query: Tensor) -> Tensor | None:
    if mask is None or mask.dtype != torch.bool:
        return mask
    return query.new_zeros(mask.shape).masked_fill_(~mask, -math.inf)


def _in_blocks(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropped: Tensor, causal: bool) -> Tensor:
    """With several blocks of rows, the backward pass computes each again, so only the mask is kept."""
    rows, columns = dropped.shape[-2:]
    step = max(MAX_SCORES * rows // dropped.numel(), 1)
    if step >= rows:
        return _block(query, key, value, bias, dropped, 0 if causal else None)
    recomputing = functools.partial(checkpoint, _block, use_reentrant=False, preserve_rng_state=False)
    run, parts = recomputing if torch.is_grad_enabled() else _block, []
    for first in range(0, rows, step):
        these, seen = slice(first, first + step), slice(first + step if causal else columns)
        operands = query[:, :, these], key[:, :, seen], value[:, :, seen]
        own_bias = None if bias is None else bias.expand(*bias.shape[:-2], rows, columns)[..., these, :]
        parts.append(run(*operands, own_bias, dropped[:, :, these, seen], first if causal else None))
    return torch.cat(parts, 2)


def _block(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropped: Tensor, diagonal: int | None
) -> Tensor:
    with _DisableAutocast():
        scores = query @ key.transpose(-1, -2)
        if diagonal is not None:
            scores += query.new_full(scores.shape[-2:], -math.inf).triu(diagonal + 1)
        weights = scores.softmax(-1) if bias is None else aten._safe_softmax(scores.add_(bias), -1)
        return torch.where(dropped, 0, weights) @ value
