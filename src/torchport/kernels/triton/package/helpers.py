"""The small functions and argument wrappers that host code takes from Triton."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchport.kernels.triton.engine.constants import plain

__version__ = "3.6.0+torchport"


def cdiv(x: Any, y: Any) -> Any:
    return (plain(x) + plain(y) - 1) // plain(y)


def next_power_of_2(n: Any) -> Any:
    """In shifts, because `n` may be a tensor, or a symbol under torch.compile."""
    below = plain(n) - 1
    for shift in (1, 2, 4, 8, 16, 32):
        below = below | (below >> shift)
    return below + 1


def constexpr_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel may call any Python function with constants."""
    return function


def set_allocator(allocator: object) -> None:
    """Descriptors that a kernel makes need no scratch memory here."""


@dataclasses.dataclass
class TensorDescriptor:
    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"

    def __post_init__(self) -> None:
        assert len(self.shape) == len(self.strides) == len(self.block_shape), "a descriptor's ranks must agree"

    @staticmethod
    def from_tensor(tensor: torch.Tensor, block_shape: Sequence[int], padding: str = "zero") -> TensorDescriptor:
        return TensorDescriptor(tensor, tensor.shape, tensor.stride(), block_shape, padding)


class TensorWrapper:
    """A tensor whose bits a kernel reads as another dtype."""

    def __init__(self, base: torch.Tensor, dtype: Any) -> None:
        self.base, self.dtype = base, dtype

    def __getattr__(self, name: str) -> Any:
        if name not in ("data", "data_ptr", "device", "element_size", "shape", "stride"):
            raise AttributeError(f"'TensorWrapper' object has no attribute {name!r}")
        return getattr(self.base, name)


def reinterpret(tensor: torch.Tensor | TensorWrapper, dtype: Any) -> torch.Tensor | TensorWrapper:
    base = tensor.base if isinstance(tensor, TensorWrapper) else tensor
    return base.view(dtype) if isinstance(dtype, torch.dtype) else TensorWrapper(base, dtype)


@dataclasses.dataclass
class MockTensor:
    """Takes a tensor's place in `warmup`."""

    dtype: Any
    shape: Sequence[int] = (1,)
