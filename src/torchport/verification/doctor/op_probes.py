"""Common ops across dtypes, layouts and sizes, and the abilities that a device may lack."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Make = Callable[..., Tensor]  # a shape -> a device tensor, in the probe's dtype and layout
Program = Callable[[Make, int], Any]  # the number is the length of the last dimension

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int32)
LAYOUTS = ("contiguous", "transposed", "sliced")
SMALL = 24
# Just past where kernels change their algorithm, or an index its width.
THRESHOLDS = (1025, 4097, 65537)


def _adam_step(make: Make, n: int) -> None:
    weight = make(4, n).detach().requires_grad_()
    optimizer = torch.optim.AdamW([weight], lr=0.1, eps=1e-3)
    for _ in range(2):
        weight.grad = make(4, n).detach()
        optimizer.step()


def _rows(tensor: Tensor, count: int = 3) -> Tensor:
    return torch.randperm(len(tensor))[:count].to(tensor.device)


ANY_DTYPE: dict[str, Program] = {
    "arithmetic": lambda make, n: (make(4, n) + make(n), make(4, n) - 2, make(4, n) * make(4, 1), make(4, n) / 3),
    "in place": lambda make, n: make(4, n).detach().add_(make(4, n).detach()).mul_(2).neg_().clamp_(-9, 9).fill_(1),
    "compare": lambda make, n: (torch.where(make(4, n) > 1, make(4, n), make(4, n)), make(4, n).maximum(make(n)).abs()),
    "reduce": lambda make, n: (make(4, n).sum(1), make(4, n).amax(0), make(4, n).argmax(1), make(4, n).min(1)[0]),
    "scan": lambda make, n: (make(4, n).cumsum(1), make(4, n).cumsum(0)),
    "order": lambda make, n: (make(4, n).sort(1)[0], make(4, n).topk(20)[0]),
    "index": lambda make, n: ((x := make(4, n))[_rows(x)], x.index_select(0, _rows(x)), x[x > 0], x.flip(1), x.tril()),
    "scatter": lambda make, n: ((x := make(4, n)).index_add(0, _rows(x), make(3, n)), x.gather(0, x.argsort(0))),
    "join": lambda make, n: (torch.cat([make(4, n), make(2, n)]), F.pad(make(4, n), (1, 2)), make(4, n).repeat(2, 1)),
    "cast": lambda make, n: [
        make(4, n).to(each).cpu() for each in (torch.float32, torch.float16, torch.int32, torch.bool)
    ],
}
FLOAT_ONLY: dict[str, Program] = {
    "functions": lambda make, n: [f(make(4, n)) for f in (torch.exp, torch.tanh, torch.sin, torch.erf, torch.sigmoid)],
    "powers": lambda make, n: [
        f(make(4, n).abs() + 0.5) for f in (torch.log, torch.sqrt, torch.rsqrt, lambda x: x**1.5)
    ],
    "activations": lambda make, n: [f(make(4, n)) for f in (F.relu, F.gelu, F.silu, F.softplus, F.leaky_relu)],
    "statistics": lambda make, n: (make(4, n).mean(1), make(4, n).var(1), make(4, n).norm(dim=1)),
    "softmax": lambda make, n: (make(4, n).softmax(1), F.cross_entropy(x := make(4, n), _rows(x, 4))),
    "matmul": lambda make, n: (
        make(4, n) @ make(n, 5),
        make(2, 4, n) @ make(2, n, 3),
        F.linear(make(4, n), make(5, n)),
    ),
    "norms": lambda make, n: (F.layer_norm(make(4, n), (n,), make(n), make(n)), F.group_norm(make(2, 4, n), 2)),
    "batch norm": lambda make, n: F.batch_norm(make(2, 3, 2, n), None, None, make(3), make(3), training=True),
    "convolution": lambda make, n: F.conv2d(make(1, 2, 4, n), make(3, 2, 3, 3), make(3), padding=1),
    "transposed convolution": lambda make, n: F.conv_transpose2d(make(1, 2, 2, n), make(2, 2, 2, 2), stride=2),
    "pooling": lambda make, n: (F.max_pool2d(make(1, 2, 4, n), 2), F.avg_pool2d(make(1, 2, 4, n), 2)),
    "resize": lambda make, n: [
        F.interpolate(make(1, 2, 2, n), scale_factor=2, mode=m) for m in ("nearest", "bilinear")
    ],
    "embedding": lambda make, n: F.embedding(_rows(table := make(n, 4), 9), table),
    "attention": lambda make, n: F.scaled_dot_product_attention(make(1, 2, 3, 8), make(1, 2, n, 8), make(1, 2, n, 8)),
    "random": lambda make, n: (make(8, n).detach().normal_(), make(8, n).detach().uniform_(), F.dropout(make(8, n))),
    "optimizer": _adam_step,
}


def _make(device: str, dtype: torch.dtype, layout: str, *shape: int) -> Tensor:
    outer = [*shape[:-1], 2 * shape[-1] + 1] if layout == "sliced" else shape[:: -1 if layout == "transposed" else 1]
    values = torch.randn(list(outer)) if dtype.is_floating_point else torch.randint(-99, 100, list(outer))
    tensor = values.to(dtype).to(device)
    if layout != "contiguous":
        tensor = tensor[..., 1::2] if layout == "sliced" else tensor.permute(*reversed(range(len(shape))))
    return tensor.requires_grad_(dtype.is_floating_point)


def _forward_and_backward(program: Program, dtype: torch.dtype, layout: str, size: int, device: str) -> None:
    results = program(functools.partial(_make, device, dtype, layout), size)
    for result in results if isinstance(results, list | tuple) else [results]:
        if isinstance(result, Tensor) and result.requires_grad:
            result.backward(torch.randn(result.shape).to(result.dtype).to(result.device), retain_graph=True)


def common_ops() -> Iterator[tuple[str, Callable[[str], None]]]:
    """The likeliest uses first, in case time runs out."""
    cases = [(dtype, layout, SMALL) for dtype, layout in itertools.product((*FLOATS, *INTEGERS), LAYOUTS)]
    cases += [(torch.float32, "contiguous", size) for size in THRESHOLDS]
    for dtype, layout, size in cases:
        for name, program in {**ANY_DTYPE, **(FLOAT_ONLY if dtype.is_floating_point else {})}.items():
            label = f"{name}, {str(dtype).removeprefix('torch.')}, {layout}, size {size}"
            yield label, functools.partial(_forward_and_backward, program, dtype, layout, size)


def _computes_in(dtype: torch.dtype) -> Callable[[str], Any]:
    return lambda device: torch.ones(2).to(dtype).to(device).clone().cpu()


ABILITIES: dict[str, Callable[[str], Any]] = {
    "float64": _computes_in(torch.float64),
    "bfloat16": _computes_in(torch.bfloat16),
    "complex64": _computes_in(torch.complex64),
    "complex128": _computes_in(torch.complex128),
    "float8": lambda device: torch.ones(2, device=device).to(torch.float8_e4m3fn).float(),
    "sparse COO": lambda device: torch.eye(2, device=device).to_sparse().to_dense(),
    "sparse CSR": lambda device: torch.eye(2, device=device).to_sparse_csr().to_dense(),
    "pinned memory": lambda device: torch.ones(2).pin_memory(),
    "FFT": lambda device: torch.fft.rfft(torch.ones(8, device=device)),
    "adaptive pooling to any size": lambda device: F.adaptive_avg_pool2d(torch.ones(1, 1, 7, 7, device=device), 3),
    "convolutions longer than 65,536": lambda device: F.conv1d(
        torch.ones(1, 1, 70_000, device=device), torch.ones(1, 1, 3, device=device)
    ),
    "LSTM projections": lambda device: torch.nn.LSTM(2, 4, proj_size=2).to(device)(torch.ones(3, 1, 2, device=device)),
}
