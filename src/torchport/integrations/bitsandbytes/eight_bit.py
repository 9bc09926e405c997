"""One optimizer step on state that is stored as bitsandbytes stores it (https://arxiv.org/abs/2110.02861).

Each value is a byte that indexes a sorted table of levels, times the largest magnitude in its block. The rules are
those of the CUDA kernels in bitsandbytes 0.50, so a checkpoint moves between the two.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchport.core.errors import not_portable

BLOCK = 256
SLICE_BLOCKS = 2**14  # the state is widened this many blocks at a time, or it would take float32's memory after all
_ALIASES = {"lamb": "adam", "lars": "momentum"}
_NAMES = ("adam", "ademamix", "momentum", "lion", "rmsprop", "adagrad")


class _Stored(NamedTuple):
    codes: Tensor
    levels: Tensor
    maxima: Tensor

    def part(self, first_block: int) -> _Stored:
        stop = first_block + SLICE_BLOCKS
        return _Stored(self.codes[first_block * BLOCK : stop * BLOCK], self.levels, self.maxima[first_block:stop])

    def read(self) -> Tensor:
        blocks = _in_blocks(self.levels[self.codes.int()]) * self.maxima[:, None]
        return blocks.flatten()[: len(self.codes)]

    def write(self, values: Tensor) -> None:
        blocks, levels = _in_blocks(values), self.levels
        self.maxima.copy_(blocks.abs().amax(1))
        scaled = (blocks / self.maxima.masked_fill(self.maxima == 0, 1)[:, None]).flatten()[: len(values)]
        codes = torch.bucketize(scaled, (levels[1:] + levels[:-1]) / 2, out_int32=True)
        # A negative value never rounds up to zero.
        self.codes.copy_(codes - ((values < 0) & (levels[codes] >= 0) & (codes > 0)).int())


def _in_blocks(values: Tensor) -> Tensor:
    return F.pad(values, (0, -len(values) % BLOCK)).view(-1, BLOCK)


@torch.no_grad()
def optimizer_update_8bit_blockwise(
    optimizer_name: str,
    g: Tensor,
    p: Tensor,
    state1: Tensor,
    state2: Tensor | None,
    beta1: float,
    beta2: float,
    beta3: float,
    alpha: float,
    eps: float,
    step: int,
    lr: float,
    qmap1: Tensor,
    qmap2: Tensor | None,
    absmax1: Tensor,
    absmax2: Tensor | None,
    weight_decay: float = 0.0,
    gnorm_scale: float = 1.0,
    skip_zeros: bool = False,
) -> None:
    name, count = _ALIASES.get(optimizer_name, optimizer_name), p.numel()
    if name not in _NAMES or skip_zeros:
        what = "skip_zeros" if skip_zeros else repr(name)
        raise not_portable(f"bitsandbytes' 8-bit optimizers have no {what} on this device", "Use optim_bits=32.")
    rows = 2 if name == "ademamix" else 1
    pairs = zip(state1.view(rows, -1), absmax1.view(rows, -1), strict=True)
    stored = [_Stored(codes, qmap1, maxima) for codes, maxima in pairs]
    if state2 is not None and qmap2 is not None and absmax2 is not None:
        stored.append(_Stored(state2.view(-1), qmap2, absmax2))
    if any(len(each.maxima) != -(-count // BLOCK) for each in stored):
        raise not_portable(
            f"this 8-bit optimizer state is not in blocks of {BLOCK}, as it is from bitsandbytes 0.44 on",
            "Start with a new optimizer state.",
        )

    def with_two_moments(weight: Tensor, grad: Tensor, *moments: Tensor) -> list[Tensor]:
        finite, betas = grad.isfinite(), (beta1, beta3)[:rows]
        grad = grad * gnorm_scale
        means = [each * beta + grad * (1 - beta) for each, beta in zip(moments, betas, strict=False)]
        square = moments[-1] * beta2 + grad * grad * (1 - beta2)
        mean = means[0] / (1 - beta1**step) + (alpha * means[1] if name == "ademamix" else 0)
        moved = (weight - lr * mean / ((square / (1 - beta2**step)).sqrt() + eps)) * (1 - lr * weight_decay)
        return [moved.where(finite, weight), *(each.where(finite, 0) for each in (*means, square))]

    def with_one_moment(weight: Tensor, grad: Tensor, moment: Tensor) -> list[Tensor]:
        scaled = grad * gnorm_scale
        if name == "lion":
            direction = (moment * beta1 + scaled * (1 - beta1)).sign()
            return [weight * (1 - lr * weight_decay) - lr * direction, moment * beta2 + scaled * (1 - beta2)]
        scaled = scaled + weight_decay * weight
        if name == "momentum":
            moment = scaled if step == 1 else moment * beta1 + scaled
            return [weight - lr * moment, moment]
        moment = moment * beta1 + scaled * scaled * (1 - beta1) if name == "rmsprop" else moment + scaled * scaled
        return [weight - lr * grad / (moment.sqrt() + eps), moment]  # CUDA's numerator has no decay either

    rule: Callable[..., list[Tensor]] = with_two_moments if name in _NAMES[:2] else with_one_moment
    slices = zip(p.detach().view(-1).split(SLICE_BLOCKS * BLOCK), g.flatten().split(SLICE_BLOCKS * BLOCK), strict=True)
    for index, (weight, grad) in enumerate(slices):
        parts = [each.part(index * SLICE_BLOCKS) for each in stored]
        moved, *moments = rule(weight.float(), grad.float(), *(each.read() for each in parts))
        weight.copy_(moved)
        for part, moment in zip(parts, moments, strict=True):
            part.write(moment)
