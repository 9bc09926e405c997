"""DTensor has rules for splitting the ops that CUDA runs, and lacks them for some that the real device runs."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard

from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import op_handlers
from torchport.host.mps_ops import linear_backward
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    def handler(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return linear_backward(*args, **kwargs)

    redirect.ledger.set_item(op_handlers(DTensor), torch.ops.aten.linear_backward.default, handler)
    wrap(redirect.ledger, torch.nn.functional, "scaled_dot_product_attention", _attending_locally)


def _attending_locally(original: Function) -> Function:
    def attend(query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **kwargs: Any) -> Any:
        if type(query) is not DTensor or not _is_split_by_batch_or_head(query, key, value, attn_mask):
            return original(query, key, value, attn_mask, *args, **kwargs)
        parts = [None if each is None else each.to_local() for each in (query, key, value, attn_mask)]
        return DTensor.from_local(original(*parts, *args, **kwargs), query.device_mesh, query.placements)

    return attend


def _is_split_by_batch_or_head(query: DTensor, key: Any, value: Any, mask: Any) -> bool:
    """Whether each rank holds all that its part of the result depends on."""
    given = [query, key, value] if mask is None else [query, key, value, mask]
    if not all(isinstance(each, DTensor) and each.device_mesh == query.device_mesh for each in given):
        return False
    for axis, placement in enumerate(query.placements):
        if type(placement) is Shard and placement.dim < query.dim() - 2:
            if not all(_is_split_alike(each, query, axis) for each in given):
                return False
        elif not all(isinstance(each.placements[axis], Replicate) for each in given):
            return False
    return True


def _is_split_alike(tensor: DTensor, query: Any, axis: int) -> bool:
    placement = query.placements[axis]
    dim = placement.dim - query.dim()  # from the end, as broadcasting counts
    if tensor.dim() < -dim or tensor.shape[dim] == 1:
        return isinstance(tensor.placements[axis], Replicate) and not tensor.requires_grad
    splits = math.prod(
        size for size, each in zip(query.device_mesh.shape, query.placements, strict=True) if each == placement
    )
    return tensor.placements[axis] == Shard(dim + tensor.dim()) and tensor.shape[dim] % splits == 0
