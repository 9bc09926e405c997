"""`torch.multinomial`, by CUDA's two methods."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.host import HOST
from torchport.ops.random import philox
from torchport.ops.random.layouts import Draw
from torchport.ops.random.reals import exponential_

_BLOCK, _MAX_GRID_ROWS, _MAX_CATEGORIES = 128, 65535, 2**24


def multinomial(
    draw: Draw, weights: Tensor, count: int, replacement: bool = False, out: Tensor | None = None
) -> Tensor:
    _check(weights, count, replacement, out)
    shape = (*weights.shape[:-1], count)
    out = weights.new_empty(shape, dtype=torch.int64) if out is None else out.resize_(shape)
    if not out.numel():
        return out
    if replacement and count > 1:
        return out.copy_(_by_search(draw, weights.reshape(-1, weights.size(-1)).to(HOST), count).view(shape))
    race = weights / exponential_(draw, torch.empty_like(weights))
    if count == 1:
        return out.copy_(race.argmax(-1, keepdim=True))
    best, winners = race.topk(min(count + 1, race.size(-1)))
    if (best[..., 1:] == best[..., :-1]).any():
        draw.source.unmatched("multinomial without replacement, with a tie", "perhaps another order than CUDA's")
    return out.copy_(winners[..., :count])


def _check(weights: Tensor, count: int, replacement: bool, out: Tensor | None) -> None:
    if weights.dim() not in (1, 2):
        raise RuntimeError("prob_dist must be 1 or 2 dim")
    if not weights.is_floating_point():
        raise RuntimeError(f"multinomial only supports floating-point dtypes for input, got: {weights.dtype}")
    if out is not None and out.dtype != torch.int64:
        raise RuntimeError(f"multinomial expects Long tensor out, got: {out.dtype}")
    if count <= 0:
        raise RuntimeError("cannot sample n_sample <= 0 samples")
    if not replacement and count > weights.size(-1):
        raise RuntimeError("cannot sample n_sample > prob_dist.size(-1) samples without replacement")
    if weights.size(-1) > _MAX_CATEGORIES:
        raise RuntimeError("number of categories cannot exceed 2^24")
    is_valid, has_mass = torch.stack([((weights >= 0) & (weights < torch.inf)).all(), weights.any(-1).all()]).tolist()
    if not is_valid:
        raise RuntimeError("probability tensor contains either `inf`, `nan` or element < 0")
    if not has_mass:
        raise RuntimeError("invalid multinomial distribution (sum of probabilities <= 0)")


def _by_search(draw: Draw, weights: Tensor, count: int) -> Tensor:
    """Each sample has a thread, which looks its first number up in the row's running sum."""
    grid_rows, row_threads = min(len(weights), _MAX_GRID_ROWS), -(-count // _BLOCK) * _BLOCK
    position = draw.stream.take(4 * -(-len(weights) // grid_rows))
    rows = torch.arange(len(weights), device=HOST)[:, None]
    threads = rows % grid_rows * row_threads + torch.arange(count, device=HOST)
    samples = philox.as_uniform(philox.words_at(position, rows // grid_rows, threads)[..., 0])
    samples = samples.to(weights.dtype).double()
    edges = weights.double().cumsum(-1)
    edges = (edges / edges[:, -1:]).contiguous()
    # CUDA's sums are rounded in an order that is not reproduced here.
    margin = 4 * torch.finfo(weights.dtype).eps
    below, above = (torch.searchsorted(edges, (samples * (1 + each)).clamp_(max=1)) for each in (-margin, margin))
    if not torch.equal(below, above):
        draw.source.unmatched(
            "multinomial with replacement, within rounding of a category's edge", "perhaps its neighbour"
        )
    return torch.searchsorted(edges, samples.clamp_(min=torch.finfo(torch.float64).tiny))
