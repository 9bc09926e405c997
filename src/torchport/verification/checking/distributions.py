"""Where in its distribution each element of a draw lies.

Every value that an op can draw owns a part of [0, 1] as long as its probability, here called its cell. In those terms
all right draws are uniform, whatever the op and its arguments, so the draws of different calls can be pooled.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.host import HOST
from torchport.verification.checking import reference
from torchport.verification.checking.calls import HALVES, Call, flatten

FINEST = 2.0**-20  # the probability down to which a generator of 24-bit numbers is trusted
MAX_WEIGHTS = 2**20  # of a multinomial draw, in the rows that are looked at
MAX_RANKED = 2**16
NEIGHBOURS = 16  # elements, from which on each is also compared with the next
RIVALS = 7  # draws on the CPU, among which one of an op with no formula here is ranked
MAX_PARAMETER = 2**20  # past which a rejection sampler cannot decide in float32 whether to accept a candidate

Cells = Callable[[Tensor], tuple[Tensor, Tensor]]


class Draw(NamedTuple):
    noise: Tensor  # elements that are independent of each other
    cells: Cells  # the two ends of the cell, for each of these flat positions
    # If so, a cell is what rounding leaves open about one exact point. Otherwise the point is anywhere in it.
    is_continuous: bool
    slack: float  # by how much a right kernel may miss a probability


def _parameter(value: Any, noise: Tensor) -> Callable[[Tensor], Any]:
    if not isinstance(value, Tensor):
        return lambda _: value
    fitted = value.reshape(noise.shape) if value.numel() == noise.numel() else value.expand(noise.shape)
    return lambda places: fitted.take(places).double()


def _slack(*tensors: Any) -> float:
    """A device may draw its uniform numbers in half precision, or compare them in it."""
    halves = [each.dtype for each in tensors if isinstance(each, Tensor) and each.dtype in HALVES]
    return max((2 * torch.finfo(each).eps for each in halves), default=FINEST)


def _continuous(noise: Tensor, location: Any, scale: Any, below: Callable[[Tensor], Tensor]) -> Draw:
    """`below` gives the probability of less than a value, from which the location and the scale were taken out."""
    limits, location_at, scale_at = torch.finfo(noise.dtype), _parameter(location, noise), _parameter(scale, noise)

    def cells(places: Tensor) -> tuple[Tensor, Tensor]:
        values, middle, width = noise.take(places).double(), location_at(places), scale_at(places)
        rounding = limits.eps * (values.nan_to_num(0.0, 0.0, 0.0).abs() + abs(middle)) + limits.tiny
        ends = values.clamp(max=limits.max) - rounding, values.clamp(min=limits.min) + rounding
        low, high = (below((end - middle) / width) for end in ends)
        return low.nan_to_num(0.0).clamp(0, 1), high.nan_to_num(1.0).clamp(0, 1)

    return Draw(noise, cells, True, _slack(noise))


def _coin(noise: Tensor, chance: Any) -> Draw:
    chance_at = _parameter(chance, noise)

    def cells(places: Tensor) -> tuple[Tensor, Tensor]:
        is_set = (noise.take(places) != 0).double()
        return is_set * (1 - chance_at(places)), 1 - (1 - is_set) * chance_at(places)

    return Draw(noise, cells, False, _slack(noise, chance))


def _counted(noise: Tensor, below: Callable[[Tensor], Tensor], slack: float) -> Draw:
    def cells(places: Tensor) -> tuple[Tensor, Tensor]:
        values = noise.take(places).double()
        return below(values), below(values + 1)

    return Draw(noise, cells, False, slack)


def _integers(noise: Tensor, low: int, high: int) -> Draw | None:
    if noise.is_floating_point() and max(-low, high) > 2 / torch.finfo(noise.dtype).eps:
        return None  # the dtype cannot hold them all
    if noise.dtype == torch.bool or max(-low, high) > 2**52 > high - low:
        return None
    # The remainder of a 32-bit or 64-bit number favours the low values of a wide range, and float32 skips some.
    excess = max((high - low) / 2.0**bits for bits in (32, 64) if high - low <= 2**bits)
    return _counted(noise, lambda values: (values - low) / (high - low), FINEST + excess / 4)


def _choices(call: Call, drawn: Tensor) -> Draw:
    """The categories are ordered by weight, so that ignoring or distorting the weights moves the draws to one end."""
    weights, drawn = torch.atleast_2d(call.get("self")), torch.atleast_2d(drawn)
    rows = max(MAX_WEIGHTS // weights.shape[1], 1)
    slack = _slack(weights) + weights.shape[1] * 2.0**-26  # a long running sum in float32 loses small weights
    weights, noise = weights[-rows:].double(), drawn[-rows:, : None if call.get("replacement") else 1]
    totals = weights.sum(1, keepdim=True)
    slack += float(totals.max()) / torch.finfo(call.get("self").dtype).max  # weight over noise overflows in float16
    weights = weights / totals
    own = weights.gather(1, noise)
    if noise.shape[1] == 1:  # one token of a large vocabulary is not worth a sort
        is_earlier = torch.arange(weights.shape[1], device=HOST) < noise
        low = (weights * ((weights < own) | ((weights == own) & is_earlier))).sum(1, keepdim=True)
    else:
        ordered, order = weights.sort(dim=1, stable=True)
        low = torch.empty_like(weights).scatter_(1, order, ordered.cumsum(1) - ordered).gather(1, noise)
    return Draw(noise, lambda places: (low.take(places), (low + own).take(places)), False, slack)


def _ranked(call: Call, noise: Tensor, seed: int) -> Draw | None:
    """Backends approximate these distributions in different ways."""
    is_dirichlet = call.op.family == "_sample_dirichlet"
    if noise.numel() > MAX_RANKED or not noise.is_floating_point() or noise.dtype in HALVES:
        return None
    generator = torch.Generator(HOST).manual_seed(seed)
    rivals = torch.stack([flatten(reference.run_on_host(call, generator)[1])[0] for _ in range(RIVALS)])
    if is_dirichlet:  # the shares of one draw depend on each other
        noise, rivals = noise[..., 0], rivals[..., 0]
    close = 4 * torch.finfo(noise.dtype).eps * noise.abs()
    low = (rivals < noise - close).sum(0).double() / (RIVALS + 1)
    high = ((rivals <= noise + close).sum(0) + 1).double() / (RIVALS + 1)
    return Draw(noise, lambda places: (low.take(places), high.take(places)), False, 0.02)


def is_left_to_backend(call: Call) -> bool:
    """Whether right backends draw from distributions that can be told apart."""
    family = call.op.family
    if family == "multinomial":  # CUDA searches a running sum of the weights, in their dtype
        return call.get("self").dtype in HALVES and call.get("num_samples") > 1 and bool(call.get("replacement"))
    if family == "_sample_dirichlet" and (call.get("self") < 0.1).any():  # CUDA's gamma draws underflow
        return True
    if family in ("binomial", "_standard_gamma", "_sample_dirichlet"):
        return any(each.dtype != torch.float64 and (each > MAX_PARAMETER).any() for _, each in call.leaves())
    return family == "random" and call.get("to") is None  # each has its own default range


def draw_of(call: Call, results: list[Tensor], seed: int) -> Draw | None:
    """None if the call leaves the distribution to the backend. `seed` must differ from one call to the next."""
    family, noise = call.op.family.removesuffix("_like").removesuffix("_functional"), results[0]
    # The elements that a third party's op draws need not be independent.
    if call.op.namespace != "aten" or not noise.numel() or is_left_to_backend(call):
        return None
    if family in ("native_dropout", "_fused_dropout"):
        kept = 1 - call.get("p") if family == "native_dropout" else call.get("p")
        return _coin(results[1], kept)._replace(slack=_slack(noise))
    if family == "bernoulli":
        is_own = "p" not in call.op.defaults
        return _coin(noise, call.get("self" if is_own else "p"))
    if family == "multinomial":
        return _choices(call, noise)
    if family == "randperm":  # the later elements follow from the earlier ones
        draw = _integers(noise[: len(noise) // 4 + 1], 0, len(noise))
        has_neighbours = draw is not None and len(draw.noise) >= NEIGHBOURS  # which are never equal
        return draw._replace(slack=draw.slack + 1 / len(noise)) if draw and has_neighbours else draw
    if family in ("random", "randint"):
        high = call.get("to" if family == "random" else "high")
        return _integers(noise, call.get("from") or call.get("low") or 0, int(high))
    if family == "geometric":
        return _counted(noise, lambda tries: 1 - (1 - call.get("p")) ** (tries - 1), _slack(noise) + 0.001)
    is_complex = noise.is_complex()
    noise = torch.view_as_real(noise.resolve_conj()) if is_complex else noise
    if family in ("rand", "uniform"):
        low, high = (0, 1) if family == "rand" else (call.get("from"), call.get("to"))
        return _continuous(noise, low, high - low, lambda values: values)
    if family in ("randn", "normal"):
        mean, spread = (0, 1) if family == "randn" else (call.get("mean"), call.get("std"))
        if is_complex and (isinstance(mean, Tensor) or isinstance(spread, Tensor) or mean):
            return None
        return _continuous(noise, mean, spread / math.sqrt(2) if is_complex else spread, torch.special.ndtr)
    if family == "exponential":
        return _continuous(noise, 0, 1 / call.get("lambd"), lambda values: -(-values).expm1())
    if family == "cauchy":
        return _continuous(noise, call.get("median"), call.get("sigma"), lambda values: 0.5 + values.atan() / math.pi)
    if family == "log_normal":
        mean, spread = call.get("mean"), call.get("std")
        return _continuous(noise, 0, 1, lambda values: torch.special.ndtr((values.clamp(min=0).log() - mean) / spread))
    return None if is_complex else _ranked(call, noise, seed)
