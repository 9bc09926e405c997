"""A tensor argument kept on the host with its layout, so that its call can be made again, varied or written down."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchport.compat.schemas import tensors_in
from torchport.host import HOST
from torchport.verification.checking import memory
from torchport.verification.checking.calls import Call
from torchport.verification.checking.check import Check
from torchport.verification.checking.history import History
from torchport.verification.checking.memory import Snapshot
from torchport.verification.checking.random_ops import keeping_streams
from torchport.verification.checking.verdicts import Problem, Verdict

MAX_OFFSET = 2**20
MAX_CALLS = 1500  # in one replay


def made_up(shape: Any, dtype: Any, low: Any, high: Any, seed: int, style: str = "") -> Any:
    """Seeded values between `low` and `high`, unless a `style` reshapes them."""
    if str(low) == str(high):
        return torch.full(shape, low, dtype=dtype, device="cpu")
    draw = torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed), device="cpu")
    if style == "normalised":  # mean 0 and variance 1 in each channel
        return torch.nn.functional.batch_norm(draw, None, None, training=True, eps=1e-12).to(dtype)
    if not (dtype.is_floating_point or dtype.is_complex):
        draw.view(-1)[-1:] = 1
        return (low + draw * (high - low + 1)).floor().clamp(max=high).to(dtype)
    draw = low + draw * (high - low)
    if style == "tied":
        draw = torch.full_like(draw, high)
    elif style == "wide":
        draw = (draw - draw.mean()) * 4
    elif style == "definite" and len(shape) > 1 and shape[-1] == shape[-2]:
        draw = draw @ draw.mT / shape[-1] + high * high * torch.eye(shape[-1], device="cpu")
    elif style in ("small rows", "small columns") and shape:
        every_other = draw[::2] if style == "small rows" else draw[..., ::2]
        every_other *= 1e-3 if dtype == torch.float16 else 1e-8
    return draw.to(dtype)


def placed(values: Any, stride: Any, offset: int, tail: int, device: Any) -> Any:
    """`values` on `device` with these strides, after `offset` and before `tail` other elements of the same storage."""
    length = offset + tail + (1 + sum((n - 1) * step for n, step in zip(values.shape, stride, strict=True)))
    storage = torch.full((max(length, 0),), 3 * values.is_floating_point(), dtype=values.dtype, device="cpu")
    first = tuple(slice(None) if step else slice(1) for step in stride)
    storage.as_strided(values.shape, stride, offset)[first].copy_(values[first])
    return storage.to(device).as_strided(values.shape, stride, offset)


@dataclasses.dataclass(frozen=True, eq=False)
class SavedArgument:
    values: Tensor
    stride: tuple[int, ...]
    offset: int
    tail: int
    device: torch.device
    is_conj: bool = False
    recipe: tuple[Any, ...] | None = None  # `made_up`'s last arguments, unless the values are the program's

    @classmethod
    def of(cls, snapshot: Snapshot) -> SavedArgument:
        stride = snapshot.stride
        if not snapshot.is_flat:  # keep that there are gaps, not how wide they are
            stride = restride(snapshot.shape, stride, snapshot.shape)
        offset, tail = min(snapshot.offset, MAX_OFFSET), max(min(snapshot.tail, memory.MARGIN), 0)
        return cls(snapshot.values, stride, offset, tail, snapshot.device, snapshot.is_conj)

    def place(self) -> Tensor:
        values = self.values.conj() if self.is_conj else self.values
        tensor = placed(values, self.stride, self.offset, self.tail, self.device)
        return tensor.conj() if self.is_conj else tensor

    def replace(self, **changes: Any) -> SavedArgument:
        return dataclasses.replace(self, **changes)

    @property
    def is_contiguous(self) -> bool:
        return self.stride == memory.contiguous_stride(self.values.shape)

    def contiguous(self) -> SavedArgument:
        return self.replace(stride=memory.contiguous_stride(self.values.shape))

    def cast(self, dtype: torch.dtype) -> SavedArgument:
        return self.replace(values=self.values.to(dtype))

    def resized(self, shape: list[int]) -> SavedArgument:
        """Only for made-up values. Indices that fitted the old sizes may not fit the new; the CPU will say."""
        assert self.recipe is not None
        values = made_up(shape, self.values.dtype, *self.recipe)
        return self.replace(values=values, stride=restride(self.values.shape, self.stride, shape))

    def with_random_values(self, seed: int, extreme: bool, outward: bool, style: str = "") -> SavedArgument:
        """With made-up values of about the same range; or, if `extreme`, all equal to its most unusual value."""
        return self.made_up(*_range(self.values, extreme, outward), seed, *[style] * bool(style))

    def made_up(self, *recipe: Any) -> SavedArgument:
        return self.replace(values=made_up(self.values.shape, self.values.dtype, *recipe), recipe=recipe)


def restride(old_shape: Any, old_stride: Any, shape: Any) -> tuple[int, ...]:
    """Strides for a new shape that keep the order of the dimensions, and which have gaps or are broadcast."""
    if tuple(old_stride) == memory.contiguous_stride(old_shape):
        return memory.contiguous_stride(shape)
    stride, old_step, step = [0] * len(shape), 1, 1
    for dimension in sorted(range(len(shape)), key=lambda each: (old_stride[each], old_shape[each])):
        if old_stride[dimension]:
            stride[dimension] = step * (2 if old_stride[dimension] > old_step else 1)
            old_step, step = old_stride[dimension] * old_shape[dimension], stride[dimension] * max(shape[dimension], 1)
    return tuple(stride)


def _range(values: Tensor, extreme: bool, outward: bool) -> tuple[Any, Any]:
    """Bounds rounded to powers of two, so that they tell next to nothing about the program's data."""
    if not values.numel():
        return 0, 0
    if values.dtype == torch.bool:
        return (False, False) if extreme else (0, 1)
    real = values.real if values.is_complex() else values
    if not real.is_floating_point():
        least, most = int(real.min()), int(real.max())
        # Inward, an index stays valid. Outward, one that was out of range stays so.
        low, high = ((1 << abs(end).bit_length() >> (not outward)) if end else 0 for end in (least, most))
        limits = torch.iinfo(values.dtype)
        return max(-low, limits.min) if least < 0 else 0, min(high, limits.max, 2**62) if most > 0 else 0
    real = real if real.element_size() > 1 else real.float()
    finite = real.isfinite()
    if not finite.all() and (extreme or not finite.any()):
        return (float(real[~finite][0]),) * 2
    real = real.nan_to_num(0.0, 0.0, 0.0)
    size = 2.0 ** math.floor(math.log2(largest)) if (largest := float(real.abs().max())) else 0.0
    return (-size, size) if real.min() < 0 else (size / 4, size)


def sample_of(check: Check) -> Call:
    """The checked call as it was made, with a SavedArgument in the place of each tensor."""
    sample = check.saved.map(lambda _, snapshot: SavedArgument.of(snapshot), Snapshot)
    return sample.replace(generator=None) if "generator" in sample.arguments else sample


def replay(sample: Call, run: Callable[[Call], Any] = Call.run, problem: Problem | None = None) -> Verdict | None:
    """Make the call again on fresh copies and judge it. None if it cannot be run or judged.

    If `problem` took several calls to show, so does this.
    """
    calls = 1 if problem is None or problem.calls == 1 else min(3 * problem.calls, MAX_CALLS)
    history, results, verdict = History(), [], None
    try:
        with keeping_streams(sample.map(lambda _, each: torch.empty(0, device=each.device), SavedArgument)):
            for _ in range(calls):
                verdict, result = _replay_once(sample, run, history, rewinds=bool(problem and problem.claim == "seed"))
                if verdict.problem is not None:
                    break
                if problem is not None and problem.kind == "overwritten":
                    results.append(result)
                    for tensor in tensors_in(result):  # so that a later call's values differ from its
                        memory.overwrite(tensor, torch.full(tensor.shape, 113, device=HOST).to(tensor.dtype))
    except Exception:  # a variation that the device refuses says nothing about the bug
        return None
    return verdict


def _replay_once(sample: Call, run: Callable[[Call], Any], history: History, rewinds: bool) -> tuple[Verdict, Any]:
    call = sample.map(lambda _, argument: argument.place(), SavedArgument)
    check = Check(call, history=history)
    with keeping_streams(call) if rewinds else contextlib.nullcontext():
        result = run(call)
        del call
        if check.is_upload_in_flight:
            check.release_sources()
        memory.wait_for(check.device)
        return check.judge(result), result
