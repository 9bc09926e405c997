"""Rotary position embedding as in `flash_attn.layers.rotary`."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from torchport.standins import usage

__all__ = [
    "apply_rotary_emb",
    "apply_rotary_emb_func",
    "apply_rotary_emb_kv_",
    "apply_rotary_emb_qkv_",
    "apply_rotary_emb_torch",
    "rotate_half",
]


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Rotate the first `2 * cos.shape[1]` features: in neighbouring pairs if interleaved, else half against half."""
    usage.count("flash_attn rotary embedding", "torch operations")
    result = rotate(x, cos, sin, interleaved, seqlen_offsets, cu_seqlens)
    return _overwrite(x, result) if inplace else result


apply_rotary_emb_func = apply_rotary_emb


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    """`flash_attn.ops.triton.rotary`'s kernel, which is outside autograd and leaves a tensor's version as it is."""
    sin = -sin if conjugate else sin
    result = apply_rotary_emb(x.data, cos.data, sin.data, interleaved, inplace, seqlen_offsets, cu_seqlens)
    return x if inplace else result


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """`qkv` is (batch, position, 3, head, feature), or has the heads of q, k and v along one axis."""
    if qkv.dim() == 5:
        num_heads_q = qkv.shape[3]
    elif num_heads_q is None:
        raise ValueError("a qkv of four axes needs num_heads_q")
    heads = qkv.flatten(2, -2)
    q, k, v = heads.split([num_heads_q, *[(heads.shape[2] - num_heads_q) // 2] * 2], 2)
    q = apply_rotary_emb(q, cos, sin, interleaved, False, seqlen_offsets)
    k = rotate(k, cos if cos_k is None else cos_k, sin if sin_k is None else sin_k, interleaved, seqlen_offsets)
    return _overwrite(qkv, torch.cat([q, k, v], 2).view(qkv.shape))


def apply_rotary_emb_kv_(
    kv: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False, seqlen_offsets: int | Tensor = 0
) -> Tensor:
    k, v = kv.unbind(2)
    return _overwrite(kv, torch.stack([apply_rotary_emb(k, cos, sin, interleaved, False, seqlen_offsets), v], 2))


def apply_rotary_emb_torch(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """`cos` and `sin` have one row for each position of `x`, and may have a batch axis."""
    return _turned(x, cos, sin, interleaved).to(torch.promote_types(x.dtype, cos.dtype))


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    """A quarter turn of each pair of features."""
    first, second = _pairs(x, interleaved)
    return _unpaired(-second, first, interleaved)


def rotate(
    x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, offsets: int | Tensor, cu_seqlens: Tensor | None = None
) -> Tensor:
    if cu_seqlens is None and not isinstance(offsets, Tensor):
        _check_positions(offsets, offsets + x.shape[1], len(cos))
        rows = slice(offsets, offsets + x.shape[1])
        return _turned(x, cos[rows], sin[rows], interleaved).to(x.dtype)
    if not isinstance(offsets, Tensor):
        offsets = torch.full((), offsets, device=x.device)
    positions = _positions(offsets, cu_seqlens, x.shape[-3], len(cos))
    known = positions.clamp(min=0)
    turned = _turned(x, cos[known], sin[known], interleaved).to(x.dtype)
    return turned if cu_seqlens is None else torch.where(positions[:, None, None] < 0, x, turned)


@torch.library.custom_op("torchport::rotary_positions", mutates_args=())
def _positions(offsets: Tensor, cu_seqlens: Tensor | None, tokens: int, covered: int) -> Tensor:
    """Each token's, or -1 outside every sequence. It reads the device, so compiled code and graphs need it as an op."""
    places = torch.arange(tokens, device=offsets.device)
    if cu_seqlens is None:
        positions = inside = places + offsets[..., None]
    else:
        start, *_, end = cu_seqlens.tolist()
        if not 0 <= start <= end <= tokens:
            raise ValueError(f"cu_seqlens must rise from 0 to at most the number of tokens, {tokens}")
        inside = places[start:end] + (offsets - cu_seqlens[:-1]).repeat_interleave(cu_seqlens.diff())
        positions = F.pad(inside, (start, tokens - end), value=-1)
    if inside.numel():
        first, last = torch.stack([inside.min(), inside.max()]).tolist()
        _check_positions(first, last + 1, covered)
    return positions


@_positions.register_fake
def _positions_shape(offsets: Tensor, cu_seqlens: Tensor | None, tokens: int, covered: int) -> Tensor:
    return offsets.new_empty((*offsets.shape, tokens) if cu_seqlens is None else (tokens,), dtype=torch.int64)


def _check_positions(start: int, end: int, covered: int) -> None:
    """mps does not check indices."""
    if start < 0:
        raise ValueError(f"seqlen_offsets must not be negative, and one is {start}")
    if end > covered:
        raise ValueError(f"cos and sin cover {covered} positions, and {end} are needed")


def _turned(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    dtype, width = torch.promote_types(x.dtype, torch.float32), 2 * cos.shape[-1]
    cos, sin, x = cos.unsqueeze(-2).to(dtype), sin.unsqueeze(-2).to(dtype), x.to(dtype, copy=True)
    first, second = _pairs(x[..., :width], interleaved)
    return torch.cat(
        [_unpaired(first * cos - second * sin, first * sin + second * cos, interleaved), x[..., width:]], -1
    )


def _pairs(x: Tensor, interleaved: bool) -> tuple[Tensor, ...]:
    return x.unflatten(-1, (-1, 2)).unbind(-1) if interleaved else x.chunk(2, -1)


def _unpaired(first: Tensor, second: Tensor, interleaved: bool) -> Tensor:
    return torch.stack([first, second], -1 if interleaved else -2).flatten(-2)


def _overwrite(x: Tensor, result: Tensor) -> Tensor:
    """The real kernels also write where autograd forbids it: into a leaf, or one of the views that `unbind` made."""
    try:
        return x.copy_(result)
    except RuntimeError:
        if not x.requires_grad:
            raise
    x.data.copy_(result.detach())
    return result
