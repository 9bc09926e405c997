"""The remaining ops whose CPU kernel is absent, or would not behave as a Mac's."""

from __future__ import annotations

from typing import NoReturn

import torch
from torch import Tensor

from torchport.core.errors import not_portable
from torchport.sim.rules import Call, rule

aten = torch.ops.aten


def keep_mask(like: Tensor, drop_chance: float) -> Tensor:
    """A dropout mask on the host, drawn from the device's generator."""
    drawn = aten.empty_like(like, dtype=torch.bool, device=torch.device("mps")).bernoulli_(1 - drop_chance)
    return aten.empty_like(like, dtype=torch.bool).copy_(drawn)


@rule("native_dropout")
def dropout(call: Call) -> tuple[Tensor, Tensor]:
    """The op takes no generator, so the CPU's kernel would use the CPU's."""
    if call.train is False or call.input.numel() == 0:
        return call.proceed()
    mask = keep_mask(call.input, call.p)
    return (call.input * mask).mul_(1 / (1 - call.p) if call.p < 1 else 0.0), mask


@rule("_convert_weight_to_int4pack")
def pack_int4(call: Call) -> Tensor:
    """Two weights a byte. The packed layout is private to the kernels; only its shape is a Mac's."""
    rows, half_columns = call.self.shape
    tiles = call.innerKTiles
    return call.self.contiguous().clone().view(torch.int32).view(rows // 8, half_columns // (tiles * 8), 32, tiles // 2)


@rule("_weight_int4pack_mm")
def int4_product(call: Call) -> Tensor:
    pairs = call.mat2.reshape(call.mat2.size(0) * 8, -1).view(torch.uint8)
    levels = aten.stack([pairs >> 4, pairs & 15], 2).view(pairs.size(0), -1, call.qGroupSize).float() - 8
    scales, zeros = call.qScaleAndZeros.float().transpose(0, 1).split(1, 2)
    return (call.self.float() @ (levels * scales + zeros).flatten(1).t()).to(call.self.dtype)


@rule("record_stream")
def record_stream(call: Call) -> None:
    """Work is done at once, so no stream can still be using the memory."""


@rule("_scaled_grouped_mm_v2 _scaled_grouped_mm_v2.out")
def scaled_grouped_product(call: Call) -> NoReturn:
    raise not_portable("the simulated Mac lacks scaled_grouped_mm, which a Mac has", "Test this part on a real Mac.")
