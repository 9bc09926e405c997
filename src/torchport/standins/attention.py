"""Attention with the masks and biases that fused CUDA kernels offer, on tensors of (batch, head, position, feature)."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torchport.compat.private_names import is_functorch_wrapped_tensor
from torchport.core.errors import not_portable
from torchport.ops.attention.scores import for_each_query_head, row_blocks, scores_of

MAX_KEPT_KEYS = 512  # with more, the backward pass computes the weights again, so that memory stays linear in length

# The rows of the score matrix, as a slice -> what to add to them; -inf hides a key.
Bias = Callable[[slice], Tensor]


def attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Bias | None, scale: float | None, dropout: float, softcap: float = 0.0
) -> Tensor:
    """A query that may see no key gets zeros."""
    # Contiguous, because mps has given wrong attention for permuted inputs.
    k, v = for_each_query_head(q, k).contiguous(), for_each_query_head(q, v).contiguous()
    if not q.numel() or not k.shape[2]:
        return (q @ k.transpose(2, 3)) @ v  # empty or zeros, and still part of the graph

    def block(rows: slice, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        mask = None if bias is None else bias(rows)
        return _attend_block(q[:, :, rows].contiguous(), k, v, mask, scale, dropout, softcap)

    if k.shape[2] > MAX_KEPT_KEYS and needs_gradient(q, k, v) and _can_recompute(dropout, q, k, v):
        options: Any = {"use_reentrant": False, "preserve_rng_state": bool(dropout)}
        parts = [checkpoint(lambda *qkv, at=rows: block(at, *qkv), q, k, v, **options) for rows in row_blocks(q, k)]
    else:
        parts = [block(rows, q, k, v) for rows in row_blocks(q, k)]
    return (parts[0] if len(parts) == 1 else torch.cat(parts, 2)).to(q.dtype)


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def refuse(package: str, **arguments: object) -> None:
    """Stop for each argument that is neither None nor False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise not_portable(f"the stand-in for {package} does not cover {name}", "Call it without that.")


def _can_recompute(dropout: float, *tensors: Tensor) -> bool:
    """A replayed graph would draw a second dropout mask, and torch.func's transforms do not work with `checkpoint`."""
    if torch.compiler.is_compiling():
        return True
    with contextlib.suppress(RuntimeError):  # without CUDA, real or emulated, nothing captures
        if dropout and torch.cuda.is_current_stream_capturing():
            return False
    return not any(map(is_functorch_wrapped_tensor, tensors))


def _attend_block(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None, dropout: float, softcap: float
) -> Tensor:
    hidden = None
    if mask is not None:
        hidden = (mask == -torch.inf).all(-1, keepdim=True)
        mask = mask.masked_fill(hidden, 0)  # a softmax of nothing but -inf is NaN on some devices
    if softcap or (mask is not None and mask.dtype != q.dtype):  # half precision would round such a bias
        with torch.autocast(q.device.type, enabled=False):
            scores = scores_of(q, k, scale, softcap)
            weights = (scores if mask is None else scores + mask).softmax(-1)
            out = F.dropout(weights, dropout) @ v.to(weights.dtype)
    else:  # not through `F`, where programs put these very stand-ins in the place of torch's function
        out = torch.ops.aten.scaled_dot_product_attention.default(q, k, v, mask, dropout, scale=scale)
    return out if hidden is None else out.masked_fill(hidden, 0)
