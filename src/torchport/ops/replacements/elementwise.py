"""Elementwise ops, factories and simple random draws."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchport.ops.replacements.table import replaces, require, require_floats, widened

Generator = torch.Generator | None
MAX_POLYNOMIAL_DEGREE = 64


@replaces("logspace.out", takes_out=True)
def logspace(start: float, end: float, steps: int, base: float = 10.0, *, out: Tensor) -> Tensor:
    require(out.is_floating_point(), base > 0)  # an integer result would be truncated from 99.99999
    dtype = torch.promote_types(out.dtype, torch.float32)
    exponents = torch.linspace(start, end, steps, dtype=dtype, device=out.device)
    return torch.full_like(exponents, base).pow(exponents).to(out.dtype)


@replaces("frexp.Tensor_out")
def frexp(self: Tensor) -> tuple[Tensor, Tensor]:
    require(self.dtype in (torch.float32, torch.float16, torch.bfloat16), self.dim())
    bits = self.float().contiguous().view(torch.int32)
    magnitude = bits & 0x7FFFFFFF
    require(not ((magnitude > 0) & (magnitude < 0x00800000)).any())  # subnormals, which GPUs may flush to zero
    field = bits & 0x7F800000
    is_ordinary = (field != 0) & (field != 0x7F800000)
    mantissa = torch.where(is_ordinary, bits - field + 0x3F000000, bits).view(torch.float32)
    return mantissa.to(self.dtype), (field // 0x00800000 - 126) * is_ordinary


@replaces("rrelu_with_noise")
def rrelu_with_noise(
    self: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Generator = None,
) -> Tensor:
    require_floats(self, noise)
    require(noise.shape == self.shape)
    if not training:
        return torch.nn.functional.leaky_relu(self, (lower + upper) / 2)
    slopes = _blank(self).uniform_(lower, upper, generator=generator).to(self.dtype)
    return self * noise.copy_(torch.where(self <= 0, slopes, 1.0))


def _blank(like: Tensor) -> Tensor:
    return torch.empty(like.shape, dtype=torch.promote_types(like.dtype, torch.float32), device=like.device)


@replaces("log_normal_")
def log_normal(self: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator = None) -> Tensor:
    require(self.is_floating_point(), std > 0)
    return _blank(self).normal_(mean, std, generator=generator).exp().to(self.dtype)


@replaces("cauchy_")
def cauchy(self: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator = None) -> Tensor:
    require(self.is_floating_point(), sigma > 0)
    angles = _blank(self).uniform_(generator=generator).clamp(2**-23, 1 - 2**-23).sub(0.5) * math.pi
    return (median + sigma * angles.tan()).to(self.dtype)


@replaces("geometric_")
def geometric(self: Tensor, p: float, *, generator: Generator = None) -> Tensor:
    require(not self.is_complex(), self.dtype != torch.bool, 0 < p < 1)
    uniform = _blank(self).uniform_(generator=generator)
    return ((-uniform).log1p() / math.log1p(-p)).floor().add(1).to(self.dtype)


def _polynomial(x: Tensor, n: Tensor | float, step: Callable[[int, Tensor, Tensor, Tensor], Tensor]) -> Tensor:
    """Degree `n` of a family that starts at 1 and follows `step(k, x, degree k, degree k - 1)`."""
    require(isinstance(x, Tensor))
    require_floats(x)
    require(x.dtype == torch.result_type(x, n) == widened(x).dtype, x.isfinite().all())
    degrees = torch.as_tensor(n).long().to(x.device)
    highest = int(degrees.max())
    require(highest <= MAX_POLYNOMIAL_DEGREE)
    previous, current = torch.zeros_like(x), torch.ones_like(x)
    result = torch.where(degrees == 0, current, previous)
    for k in range(highest):
        previous, current = current, step(k, x, current, previous)
        result = torch.where(degrees == k + 1, current, result)
    return result


@replaces("special_legendre_polynomial_p")
def legendre(x: Tensor, n: Tensor | float) -> Tensor:
    return _polynomial(x, n, lambda k, x, last, before: ((2 * k + 1) * x * last - k * before) / (k + 1))


@replaces("special_laguerre_polynomial_l")
def laguerre(x: Tensor, n: Tensor | float) -> Tensor:
    return _polynomial(x, n, lambda k, x, last, before: ((2 * k + (1 - x)) * last - k * before) / (k + 1))
