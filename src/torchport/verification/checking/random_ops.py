"""Judging a random op: was its result written, is it in range, and is it distributed as the CPU's is?"""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchport.gpus.random.streams import CudaGenerator
from torchport.host import HOST
from torchport.verification.checking.calls import HALVES, Call
from torchport.verification.checking.distributions import is_left_to_backend
from torchport.verification.checking.memory import bytes_of, same_bits

MAX_SAMPLES = 2**16
FALSE_ALARM_RATE = 1e-12  # of one test of a distribution
_CONTINUOUS = ("uniform", "normal", "exponential", "cauchy", "log_normal", "rand", "randn", "rand_like", "randn_like")
_HEAVY_TAILED = ("cauchy", "log_normal")


def _bounds(call: Call) -> tuple[float, float] | None:
    """The least and the greatest value allowed. Rounding may reach the open end of a continuous range."""
    family, high = call.op.family, call.get("high") if call.get("to") is None else call.get("to")
    low = call.get("low") or call.get("from") or 0
    if family == "uniform":
        return low, high
    if family in ("random", "randint", "randint_like") and high is not None:
        return low, int(high) - 1
    if family == "multinomial":
        return 0, call.get("self").shape[-1] - 1
    if family in ("rand", "rand_like", "bernoulli", "_sample_dirichlet"):
        return 0, 1
    if family in ("exponential", "log_normal", "poisson", "binomial", "_standard_gamma", "geometric"):
        return int(family == "geometric"), math.inf
    return None


def is_unwritten(call: Call, before: Tensor, actual: Tensor, sample: Tensor) -> bool:
    """Whether it holds what it held, where chance cannot explain that."""
    enough = 2 if call.op.family in _CONTINUOUS and sample.dtype not in HALVES else 64
    return same_bits(before, actual) and int((sample != before).sum()) >= enough


def impossibility(call: Call, device: torch.device, results: list[Tensor], samples: list[Tensor]) -> str | None:
    """What is certainly wrong with a draw."""
    family, drawn = call.op.family, results[0]
    if drawn.is_complex() or not drawn.numel():
        return None
    if family == "native_dropout" and call.get("p") < 1:
        return None if _is_masked_input(call, *results) else "the result is not the input times the mask"
    if family not in _HEAVY_TAILED and samples[0].isfinite().all() and not drawn.isfinite().all():
        return "it drew NaN or infinity"
    # CUDA's uniform numbers lie in (0, 1], and are 1 once in 2**25.
    ones = 4 + drawn.numel() // 2**20 if device.type == "cuda" else 0
    if family == "geometric" and (drawn == 0).sum() <= ones:  # it takes their logarithm
        drawn = drawn.masked_fill(drawn == 0, 1)
    if bounds := _bounds(call):
        low, high = (
            torch.tensor(end, device=HOST).to(drawn.dtype).item() if math.isfinite(end) else end for end in bounds
        )
        if drawn.min().item() < min(low, bounds[0]) or drawn.max().item() > max(high, bounds[1]):
            return f"it drew values outside [{bounds[0]}, {bounds[1]}]"
    is_unit = family in ("rand", "rand_like") or (family == "uniform" and bounds == (0, 1))
    if is_unit and drawn.dtype not in HALVES and drawn.max() == 1:
        return "it drew 1, which is outside [0, 1)"
    if family == "randperm" and not torch.equal(drawn.sort()[0], samples[0].sort()[0]):
        return "it is not a permutation"
    if family == "multinomial":
        return _impossible_choice(call, drawn, samples[0])
    if family == "bernoulli":
        chance = call.get("self") if call.get("p") is None else torch.as_tensor(call.get("p"), device=HOST)
        misses = 0 if isinstance(call.get("p"), Tensor) else ones  # it tests whether they are below a scalar `p`
        is_impossible = ((drawn != 0) & (drawn != 1)) | ((chance == 0) & (drawn != 0))
        if is_impossible.any() or ((chance == 1) & (drawn != 1)).sum() > misses:
            return "it drew a value whose probability is zero"
    return None


def _is_masked_input(call: Call, drawn: Tensor, mask: Tensor) -> bool:
    """A large value that is kept may overflow, where the CPU's own mask drops it."""
    given, limits = call.get("input").double(), torch.finfo(drawn.dtype)
    kept, got = (each.clamp(limits.min, limits.max) for each in (given * mask / (1 - call.get("p")), drawn.double()))
    return bool((((got - kept).abs() <= 4 * limits.eps * kept.abs() + limits.tiny) | ~given.isfinite()).all())


def _impossible_choice(call: Call, drawn: Tensor, sample: Tensor) -> str | None:
    weights = call.get("self")
    if weights.gather(-1, sample).all() and not weights.gather(-1, drawn).all():
        return "it chose a category whose probability is zero"
    if not call.get("replacement") and not drawn.sort()[0].diff().all():
        return "it chose a category twice"
    return None


def implausibility(call: Call, actual: Tensor, sample: Tensor) -> float:
    """The Kolmogorov-Smirnov distance between two draws, over the largest that chance allows."""
    if actual.numel() < 16 or is_left_to_backend(call):  # among so few, no distance is beyond chance
        return 0.0
    one, other = (torch.view_as_real(each) if each.is_complex() else each for each in (actual, sample))
    one, other = one.reshape(-1), other.reshape(-1)
    if len(one) > MAX_SAMPLES:
        chosen = torch.randperm(MAX_SAMPLES, generator=torch.Generator(HOST).manual_seed(0), device=HOST)
        step = len(one) // MAX_SAMPLES
        chosen = torch.arange(MAX_SAMPLES, device=HOST) * step + chosen % step
        one, other = one[chosen], other[chosen]
    one, other = one.double().nan_to_num().sort()[0], other.double().nan_to_num().sort()[0]
    points = torch.cat([one, other])
    ranks = torch.searchsorted(one, points, right=True) - torch.searchsorted(other, points, right=True)
    allowed = math.sqrt(-math.log(FALSE_ALARM_RATE / 2) / len(one))
    if call.op.family in _CONTINUOUS:  # backends round a draw to the dtype in different directions
        allowed += int(other.unique_consecutive(return_counts=True)[1].max()) / len(one) * (actual.dtype in HALVES)
    return int(ranks.abs().max()) / len(one) / allowed


def _state_of(call: Call) -> Tensor:
    generator = CudaGenerator.behind(call.get("generator")) or call.get("generator")
    if generator is not None:
        return generator.get_state()
    return torch.get_device_module(call.device.type).get_rng_state(call.device)


class Source(NamedTuple):
    """The random state that a call drew from."""

    state: bytes
    has_moved: bool
    is_given: bool  # the call named a generator
    is_repeatable: bool  # the same state must give the same draw
    # Some op drew from this state before, so the arguments may have been made of the very numbers that it draws.
    is_reused: bool = False
    follows_rewind: bool = False  # that has happened at some time


class States:
    """The states that a call could draw from, before it runs. A kernel that falls back to the CPU uses the CPU's."""

    def __init__(self, call: Call) -> None:
        self._call, self._before = call, self._read(call)

    @staticmethod
    def _read(call: Call) -> list[bytes]:
        others = [torch.default_generator.get_state()] if call.get("generator") is None else []
        return [hashlib.blake2b(bytes_of(state), digest_size=16).digest() for state in (_state_of(call), *others)]

    def source(self) -> Source:
        moved = [before for before, now in zip(self._before, self._read(self._call), strict=True) if before != now]
        call = self._call
        # CUDA adds the weights up in an order that varies: https://github.com/pytorch/pytorch/issues/152854
        is_searched = call.op.family == "multinomial" and call.get("replacement") and call.get("num_samples") > 1
        is_repeatable = not (is_searched and call.device.type == "cuda")
        return Source((moved or self._before)[0], bool(moved), call.get("generator") is not None, is_repeatable)


@contextlib.contextmanager
def keeping_streams(call: Call) -> Iterator[None]:
    """Let a call be repeated on its device without moving the program's random streams."""
    device = call.device
    if not call.op.is_seeded or device.type == "cpu":
        yield
        return
    module, generator = torch.get_device_module(device.type), call.get("generator")
    generator = CudaGenerator.behind(generator) or generator
    before, on_host = _state_of(call), torch.default_generator.get_state()
    try:
        yield
    finally:
        module.set_rng_state(before, device) if generator is None else generator.set_state(before)
        if not torch.equal(on_host, torch.default_generator.get_state()):
            torch.default_generator.set_state(on_host)
