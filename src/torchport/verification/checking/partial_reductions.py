"""Checking a reduction over a whole tensor that is too large to copy: the host reduces it a block at a time."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from torchport.host import HOST
from torchport.verification.checking import check, memory
from torchport.verification.checking.calls import Call

MAX_BYTES = 2**33  # every element is read, at about a gigabyte a second
LEAST_BLOCKS = 64
_SELECTING = {"max": torch.amax, "amax": torch.amax, "min": torch.amin, "amin": torch.amin}
_SELECTING |= {"any": torch.any, "all": torch.all}  # type: ignore[dict-item]
_FAMILIES = (*_SELECTING, "sum", "mean", "linalg_vector_norm")


def on_partial_results(call: Call) -> Call | None:
    """The same op on a short tensor, a few elements a block, whose result is that of the whole call."""
    op, tensor = call.op, call.get("self")
    if op.family not in _FAMILIES or op.writes or len(list(call.leaves())) != 1 or check.size_of(tensor) > MAX_BYTES:
        return None
    dims = call.get("dim")
    is_whole = dims in (None, []) or len([dims] if isinstance(dims, int) else dims) == tensor.dim()
    if not is_whole or not op.returns_one_tensor or tensor.is_complex() or call.get("ord") == 0:
        return None
    most = max(min(check.MAX_BYTES // 32 // tensor.element_size(), tensor.numel() // LEAST_BLOCKS), 1)
    numbers = []  # a small tensor that outlived its block would keep the allocator from using that memory again
    for block in _blocks(tensor, most):
        reduced = _reduced(call, memory.to_host(block))
        numbers += reduced.view(-1).tolist()
    partial = torch.tensor(numbers, dtype=reduced.dtype, device=HOST)
    if op.family == "mean":
        partial *= len(partial) / tensor.numel()
    if partial.is_floating_point():
        rounded = partial.to(call.get("dtype") or tensor.dtype)
        if not torch.equal(rounded.isfinite(), partial.isfinite()):  # a block overflows where the whole need not
            return None
        partial = rounded
    return call.replace(self=memory.to_device(partial.view(-1, *[1] * (tensor.dim() - 1)), tensor.device))


def _blocks(tensor: Tensor, most: int) -> Iterator[Tensor]:
    if tensor.numel() <= most:
        yield tensor
        return
    outermost = max((dim for dim, size in enumerate(tensor.shape) if size > 1), key=tensor.stride)
    for part in tensor.split(max(tensor.shape[outermost] * most // tensor.numel(), 1), outermost):
        yield from _blocks(part, most)


def _reduced(call: Call, block: Tensor) -> Tensor:
    if select := _SELECTING.get(call.op.family):
        return select(block)
    block = block.to(call.get("dtype") or block.dtype)
    if call.op.family == "linalg_vector_norm":
        return torch.linalg.vector_norm(block, call.get("ord"), dtype=torch.float64)
    if not block.is_floating_point():
        return block.sum(dtype=torch.int64)
    # A sum that cancels hides how large its terms were, and so its rounding errors. Two more terms keep that.
    length = torch.linalg.vector_norm(block, dtype=torch.float64).nan_to_num(0.0, 0.0)
    length = length.clamp(max=torch.finfo(block.dtype).max / 4)
    return torch.stack([length, -length, block.sum(dtype=torch.float64)])
