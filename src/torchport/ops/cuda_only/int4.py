"""4-bit weights in the order of NVIDIA's tensor cores, so that a checkpoint means the same here and there.

The packed tensor is int32, as (tile of 8 rows, run of columns, 8 rows x 4 lanes, word). A row's four lanes hold 32
columns in each word: lane c has the columns 8b + 2c + odd, in nibble 4 * odd + b. Before packing, two columns share a
byte, with the even one in the high nibble.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchport.core.errors import not_portable
from torchport.ops.cuda_only.int4_orders import MPS, Orders
from torchport.ops.replacements.table import row_blocks


def pack(orders: Orders, pairs: Tensor, tiles: int) -> Tensor:
    if pairs.dim() != 2 or pairs.dtype != torch.uint8:
        raise RuntimeError(f"4-bit weights must be a uint8 matrix, not {pairs.dtype} of shape {tuple(pairs.shape)}")
    if tiles not in (2, 4, 8) or pairs.shape[1] % (tiles * 8):
        columns = 2 * pairs.shape[1]
        raise RuntimeError(f"innerKTiles must be 2, 4 or 8, and 16 times it must divide {columns}; it is {tiles}")
    runs = pairs.shape[1] // (tiles * 8)
    levels = _in_lane_order(_levels(F.pad(pairs, (0, 0, 0, -len(pairs) % 8))))
    words = (levels[:, ::2] * 16 + levels[:, 1::2]).contiguous().view(torch.int32)
    packed = words.view(-1, 8, runs, tiles // 2, 4).permute(0, 2, 1, 4, 3).reshape(-1, runs, 32, tiles // 2)
    orders.note_packed_here(packed)
    return packed.contiguous()


def product(orders: Orders, x: Tensor, packed: Tensor, group: int, scales_and_zeros: Tensor) -> Tensor:
    _check(x, packed, group, scales_and_zeros)
    if orders.order_of(packed, scales_and_zeros, _in_rows) == MPS:
        raise not_portable(
            "these 4-bit weights were packed by mps's kernel, and only that reads them",
            "Run on mps, or quantise the model again.",
        )
    widened, pairs, parts = _in_lane_order(x).float(), _in_rows(packed).view(torch.uint8), []
    for rows in row_blocks(len(pairs), x.shape[1]):
        scales, zeros = scales_and_zeros[:, rows].float().transpose(0, 1).split(1, 2)
        weights = (_levels(pairs[rows]).unflatten(1, (-1, group)).float() - 8) * scales + zeros
        parts.append(widened @ weights.flatten(1).T)
    return torch.cat(parts, 1).to(x.dtype)


def product_by_device(
    orders: Orders,
    own_kernels: tuple[Callable[..., Tensor], ...],
    keys: Any,
    x: Tensor,
    packed: Tensor,
    group: int,
    scales: Tensor,
) -> Tensor:
    """The weights stay at 4 bits. They are repacked for each call: a kept copy could go stale, and doubles them."""
    own_pack, own_product = own_kernels
    _check(x, packed, group, scales)
    if orders.order_of(packed, scales, _in_rows) != MPS:
        x, packed = _in_lane_order(x), own_pack(keys, _in_rows(packed).view(torch.uint8), 2)
    return own_product(keys, x.contiguous(), packed.contiguous(), group, scales.contiguous())


def _check(x: Tensor, packed: Tensor, group: int, scales_and_zeros: Tensor) -> None:
    if packed.dtype != torch.int32 or packed.dim() != 4 or packed.shape[2] != 32:
        raise RuntimeError("the weights must be the 4D int32 tensor that _convert_weight_to_int4pack returns")
    row_tiles, runs, _, words = packed.shape
    rows, columns = 8 * row_tiles, 32 * runs * words
    if x.dim() != 2 or x.shape[1] != columns:
        raise RuntimeError(f"the weights have {columns} columns, and the input has the shape {tuple(x.shape)}")
    if group not in (32, 64, 128, 256) or columns % group:
        raise RuntimeError(f"qGroupSize must be 32, 64, 128 or 256, and must divide {columns}; it is {group}")
    if scales_and_zeros.shape != (shape := (columns // group, rows, 2)) or scales_and_zeros.dtype != x.dtype:
        found = f"{scales_and_zeros.dtype} of shape {tuple(scales_and_zeros.shape)}"
        raise RuntimeError(f"qScaleAndZeros must be {x.dtype} of shape {shape}, not {found}")


def _in_rows(packed: Tensor) -> Tensor:
    """The words of each row, with each 32 columns still in the lanes' order. No group of scales is smaller."""
    row_tiles, runs, _, words = packed.shape
    return packed.reshape(row_tiles, runs, 8, 4, words).permute(0, 2, 1, 4, 3).reshape(8 * row_tiles, -1).contiguous()


def _levels(pairs: Tensor) -> Tensor:
    return torch.stack([pairs >> 4, pairs & 15], 2).flatten(1)


def _in_lane_order(matrix: Tensor) -> Tensor:
    """The columns as the nibbles of four lanes have them, if each byte is read with its high nibble first."""
    runs = matrix.reshape(matrix.numel() // 32, 2, 2, 8)  # b's high bit, its low bit, and 2 * lane + odd
    return runs.flip(2).permute(0, 3, 1, 2).reshape(matrix.shape).contiguous()
