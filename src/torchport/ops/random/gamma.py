"""The gamma and Dirichlet distributions, on the host. Each element's thread draws until it accepts a value."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.gpus.random.streams import Position
from torchport.host import HOST
from torchport.ops.random import philox
from torchport.ops.random.layouts import PIECE, Draw, write
from torchport.ops.random.reals import box_muller

_WORDS_RESERVED = 10


class _Threads:
    """Threads that each read their own numbers at their own pace. `which` lists those that draw."""

    def __init__(self, position: Position, first: int, count: int) -> None:
        self._position, self._first = position, first
        self._read = torch.zeros(count, dtype=torch.int64, device=HOST)
        self._spare = torch.full((count,), torch.nan, dtype=torch.float32, device=HOST)

    def uniform(self, which: Tensor) -> Tensor:
        read = self._read[which]
        self._read[which] = read + 1
        words = philox.words_at(self._position, read // 4, which + self._first)
        return philox.as_uniform(words.gather(-1, read[:, None] % 4)[:, 0])

    def normal(self, which: Tensor) -> Tensor:
        """They are made in pairs, and the second is kept for the next call."""
        values = self._spare[which]
        self._spare[which] = torch.nan
        lacking = which[is_lacking := values.isnan()]
        pairs = box_muller(torch.stack([self.uniform(lacking), self.uniform(lacking)], -1))
        values[is_lacking], self._spare[lacking] = pairs.unbind(-1)
        return values


def _sample(threads: _Threads, shapes: Tensor) -> Tensor:
    """Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the result scaled down."""
    dtype = torch.promote_types(shapes.dtype, torch.float32)
    results, small = torch.ones_like(shapes, dtype=dtype), (shapes < 1).nonzero()[:, 0]
    results[small] = (1 - threads.uniform(small).to(dtype)) ** (1 / shapes[small].to(dtype))
    d = torch.where(shapes < 1, shapes + 1, shapes).to(dtype) - 1 / 3
    is_open = (d > 0) & d.isfinite()
    results[~is_open] = d[~is_open].where(d[~is_open] > 0, torch.nan)
    while len(which := is_open.nonzero()[:, 0]):
        x = threads.normal(which).to(dtype)
        y = 1 + x * (9 * d[which]).rsqrt()
        which, x, v = which[y > 0], x[y > 0], y[y > 0] ** 3
        u = 1 - threads.uniform(which).to(dtype)
        is_accepted = (u < 1 - 0.0331 * x**4) | (u.log() < x * x / 2 + d[which] * (1 - v + v.log()))
        done = which[is_accepted]
        results[done] *= d[done] * v[is_accepted]
        is_open[done] = False
    return results.masked_fill_(shapes == 0, 0).to(shapes.dtype).clamp_(min=torch.finfo(shapes.dtype).tiny)


def standard_gamma(draw: Draw, shapes: Tensor) -> Tensor:
    if not shapes.is_floating_point():
        raise NotImplementedError(f"a gamma distribution needs a floating-point tensor, but got {shapes.dtype}")
    position, result = draw.stream.take(_WORDS_RESERVED), shapes.new_empty(shapes.shape)
    parts = shapes.to(HOST).reshape(-1).split(PIECE) if shapes.numel() else ()
    write(result, (_sample(_Threads(position, number * PIECE, len(part)), part) for number, part in enumerate(parts)))
    return result


def dirichlet(draw: Draw, concentrations: Tensor) -> Tensor:
    gammas = standard_gamma(draw, concentrations)
    limits = torch.finfo(gammas.dtype)
    return (gammas / gammas.sum(-1, keepdim=True)).clamp_(limits.tiny, 1 - limits.eps)
