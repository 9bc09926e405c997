"""For each known bug, a program that meets its reported trigger. Verification judges it, so none asserts."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F

SLOW = (
    "argsort-dim0-large",
    "baddbmm-beta0-nan",
    "multinomial-zero-probability",
)  # they go last, in case time runs out


def abs_integer_via_float32(device: str) -> None:
    for dtype in (torch.int32, torch.int64):
        torch.tensor([-(2**24) - 1, 2**30 + 1], dtype=dtype).to(device).abs()


def addcdiv_noncontiguous(device: str) -> None:
    weight, step, scale = (torch.rand(5, 7).add(1).to(device).t() for _ in range(3))
    weight.addcdiv_(step, scale, value=-0.5)
    weight.addcmul_(step, scale, value=0.5)


def arange_zeros(device: str) -> None:
    torch.arange(10, device=device)
    torch.arange(2, 10, device=device)
    torch.arange(2.0, 10.0, 0.5, device=device)


def argsort_dim0_large(device: str) -> None:
    torch.rand(3, 2**22 + 1).to(device).argsort(dim=0)


def baddbmm_beta0_nan(device: str) -> None:
    factor = torch.rand(4, 1024, 16).to(device)
    torch.baddbmm(torch.full((4, 1024, 1024), torch.nan).to(device), factor, factor.mT, beta=0)


def batchnorm_backward_channels_last(device: str) -> None:
    images = torch.randn(3, 5, 6, 6).to(device).contiguous(memory_format=torch.channels_last).requires_grad_()
    torch.nn.BatchNorm2d(5).to(device)(images).backward(torch.randn(3, 5, 6, 6).to(device))


def batchnorm_sliced_input(device: str) -> None:
    torch.nn.BatchNorm2d(4).to(device)(torch.randn(8, 4, 5, 5).to(device)[3:])


def cast_reinterprets_bits(device: str) -> None:
    numbers = torch.arange(1.0, 11.0).to(device)
    numbers.to(torch.int32)
    torch.zeros(10, dtype=torch.int32, device=device).copy_(numbers)


def clamp_inplace_box_columns(device: str) -> None:
    box = torch.tensor([[50.0, -3.0, 90.0, 70.0, 0.5, 1.0]]).to(device)
    for column in range(4):
        box[:, column].clamp_(min=0, max=60 + column)


def clamp_min_int_float_bound(device: str) -> None:
    torch.tensor([0, 3, 8]).to(device).clamp_min(1.0)


def clamp_tiny_min_cached(device: str) -> None:
    for floor in (0.0, 1e-7):
        torch.zeros(11).to(device).clamp(min=floor)


def cpu_scalar_view_offset(device: str) -> None:
    values, factor = torch.rand(3).to(device), torch.tensor([7.0, 3.0, 0.5])[2]
    for name in ("add", "sub", "mul", "div"):
        getattr(values, name)(factor)
        getattr(values, f"{name}_")(factor)


def embedding_out_of_range(device: str) -> None:
    try:
        F.embedding(torch.tensor([1, 6]).to(device), torch.rand(6, 4).to(device)).cpu()
    except (IndexError, RuntimeError):  # the right answer
        return


def layernorm_mixed_dtype(device: str) -> None:
    weight, bias = torch.rand(8).to(device), torch.rand(8).to(device)
    for dtype in (torch.bfloat16, torch.float16):
        F.layer_norm(torch.randn(2, 8).to(dtype).to(device), (8,), weight, bias)


def linear_noncontiguous_weight(device: str) -> None:
    F.linear(torch.randn(5, 48).to(device), torch.randn(48, 20).to(device).t(), torch.randn(20).to(device))


def lstm_eval_after_training(device: str) -> None:
    layer, steps = torch.nn.LSTM(3, 6, 2, dropout=0.3, batch_first=True).to(device), torch.randn(2, 7, 3).to(device)
    layer(steps)[0].sum().backward()
    torch.optim.SGD(layer.parameters(), lr=0.05).step()
    with torch.no_grad():
        layer.eval()(steps)


def multinomial_zero_probability(device: str) -> None:
    """One call of this size meets the bug with a chance of two in three."""
    weights = torch.zeros(32, 2**20)
    weights[:, 17] = 1
    torch.multinomial(weights.to(device), 1)


def nonblocking_source_freed(device: str) -> None:
    for start in range(8):
        uploaded = torch.arange(start, start + 16).to(device, non_blocking=True)
        torch.full((16,), -1)  # may take the memory just freed
        uploaded.cpu()


def pad_5d_large_frame(device: str) -> None:
    F.pad(torch.rand(1, 1, 3, 128, 512).to(device), (0, 0, 0, 0, 2, 0))


def random_inplace_noncontiguous(device: str) -> None:
    for name, arguments in (
        ("uniform_", ()),
        ("normal_", ()),
        ("exponential_", ()),
        ("bernoulli_", ()),
        ("random_", (9,)),
    ):
        getattr(torch.zeros(24, 40).to(device).t(), name)(*arguments)


def sdpa_decode_long_cache(device: str) -> None:
    query, key, value = (torch.randn(1, 4, length, 64).bfloat16().to(device) for length in (1, 1024, 1024))
    F.scaled_dot_product_attention(query, key, value)


def sdpa_fully_masked_row(device: str) -> None:
    allowed = torch.tensor([True, True, False])[:, None].repeat(1, 1, 1, 3).to(device)
    query, key, value = (torch.randn(1, 2, 3, 8).to(device) for _ in range(3))
    with torch.no_grad():
        F.scaled_dot_product_attention(query, key, value, attn_mask=allowed)


def sdpa_permuted_qkv(device: str) -> None:
    query, key, value = (torch.randn(16, 3, 3, 64).to(device).transpose(1, 2) for _ in range(3))
    F.scaled_dot_product_attention(query, key, value)


def setitem_spills_macos_14_4(device: str) -> None:
    slots = torch.zeros(4).to(device)
    for position in (1, 2, 3):
        slots[position] = position + 0.5


def topk_over_16(device: str) -> None:
    torch.rand(50).to(device).topk(20)


def where_noncontiguous_condition(device: str) -> None:
    condition = torch.tensor([[True, False], [True, True]]).to(device).t()
    torch.where(condition, torch.tensor([[1, 2], [3, 4]]).to(device), 0)


def probe_for(bug_id: str) -> Callable[[str], None]:
    return globals()[bug_id.replace("-", "_")]
