"""The distributions that CUDA makes from one uniform or normal number for each element."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchport.gpus.random.streams import Position
from torchport.host import HOST
from torchport.ops.random import philox
from torchport.ops.random.layouts import Draw, fill


def from_uniform(draw: Draw, target: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
    """`transform` is given numbers in (0, 1], which it may overwrite: float64 for such a target, else float32."""
    is_double = target.dtype == torch.float64

    def values(position: Position, rounds: int, threads: range) -> Tensor:
        if is_double:
            return transform(philox.as_uniform_doubles(philox.words(position, rounds, threads, HOST)))
        return transform(draw.source.uniforms(position, rounds, threads, target.device))

    return fill(draw, target, values, 2 if is_double else 4)


def box_muller(uniforms: Tensor) -> Tensor:
    radius, angle = uniforms[..., 0::2].log().mul_(-2).sqrt_(), uniforms[..., 1::2] * math.tau
    return torch.stack([angle.sin().mul_(radius), angle.cos().mul_(radius)], -1).flatten(-2)


def _parts(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def uniform_(draw: Draw, target: Tensor, start: float = 0.0, end: float = 1.0) -> Tensor:
    parts = _parts(target)
    bounds = torch.tensor([start, end], dtype=parts.dtype, device=HOST)
    (low, high), width = bounds.tolist(), (bounds[1] - bounds[0]).item()

    def transform(uniforms: Tensor) -> Tensor:
        values = (uniforms if (low, high) == (0, 1) else uniforms.mul_(width).add_(low)).to(parts.dtype)
        return values.masked_fill_(values == high, low)

    from_uniform(draw, parts, transform)
    return target


def normal_(draw: Draw, target: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    std /= math.sqrt(2) if target.is_complex() else 1
    from_uniform(draw, _parts(target), lambda uniforms: box_muller(uniforms).mul_(std).add_(mean))
    return target


def normal(draw: Draw, mean: Tensor | float, std: Tensor | float = 1.0, out: Tensor | None = None) -> Tensor:
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if isinstance(std, Tensor):
        if std.is_complex():
            raise RuntimeError("normal expects standard deviation to be non-complex")
        if not (std >= 0).all():
            raise RuntimeError("normal expects all elements of std >= 0.0")
    elif not std >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}")
    shape = torch.broadcast_tensors(*tensors)[0].shape
    out = tensors[0].new_empty(shape) if out is None else out if out.shape == shape else out.resize_(shape)
    if not (out.is_floating_point() or out.is_complex()):
        raise RuntimeError(f"normal expects a floating-point or complex tensor, but got {out.dtype}")
    return (normal_(draw, out).mul_(std) if isinstance(std, Tensor) else normal_(draw, out, 0.0, std)).add_(mean)


def log_normal_(draw: Draw, target: Tensor, mean: float = 1.0, std: float = 2.0) -> Tensor:
    return from_uniform(draw, target, lambda uniforms: box_muller(uniforms).mul_(std).add_(mean).exp_())


def exponential_(draw: Draw, target: Tensor, rate: float = 1.0) -> Tensor:
    # The result is never 0, because `multinomial` divides by it.
    return from_uniform(draw, target, lambda u: u.log_().clamp_(max=-torch.finfo(u.dtype).eps / 2).mul_(-1 / rate))


def geometric_(draw: Draw, target: Tensor, p: float) -> Tensor:
    return from_uniform(draw, target, lambda uniforms: uniforms.log_().div_(math.log1p(-p)).ceil_())


def cauchy_(draw: Draw, target: Tensor, median: float = 0.0, sigma: float = 1.0) -> Tensor:
    def transform(uniforms: Tensor) -> Tensor:
        if uniforms.dtype == torch.float32:
            uniforms.clamp_(2**-23, 1 - 2**-23)
        return uniforms.sub_(0.5).mul_(math.pi).tan_().mul_(sigma).add_(median)

    return from_uniform(draw, target, transform)


def bernoulli_(draw: Draw, target: Tensor, p: float = 0.5) -> Tensor:
    return from_uniform(draw, target, lambda uniforms: uniforms < p)


def rrelu(
    draw: Draw,
    source: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    if not training:
        result = torch.nn.functional.leaky_relu(source, (lower + upper) / 2)
    else:
        slopes = source.new_empty(source.shape)
        from_uniform(draw, slopes, lambda u: u.to(source.dtype).to(u.dtype).mul_(upper - lower).add_(lower))
        result = noise.copy_(slopes.masked_fill_(~(source <= 0), 1)) * source
    return result if out is None else (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def rrelu_(draw: Draw, target: Tensor, *args: object) -> Tensor:
    return rrelu(draw, target, *args, out=target)  # type: ignore[arg-type, misc]
