"""flash_attn's linear layers and MLPs, with the names and the order of initialisation of the real ones' parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from torchport.ops.replacements.table import widened
from torchport.standins import usage
from torchport.standins.flash_attn.losses import refuse_sharding

Activation = Callable[[Tensor], Tensor]
_FUSED_ACTIVATIONS: dict[str, Activation] = {
    "gelu_approx": lambda x: F.gelu(x, approximate="tanh"),
    "relu": F.relu,
    "sqrelu": lambda x: F.relu(x).square(),
}


def swiglu(x: Tensor, y: Tensor) -> Tensor:
    _count()
    return (F.silu(widened(x)) * y).to(x.dtype)


def fused_dense_func(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    return_residual: bool = False,
    process_group: Any = None,
    sequence_parallel: bool = True,
) -> Any:
    _count()
    refuse_sharding(process_group)
    out = F.linear(x, weight, bias)
    return (out, x) if return_residual else out


class FusedDense(nn.Linear):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        return_residual: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.return_residual = return_residual

    def forward(self, x: Tensor, process_group: Any = None) -> Any:
        return fused_dense_func(x, self.weight, self.bias, self.return_residual, process_group)


class _TwoLayers(nn.Module):
    def _build(
        self, sizes: tuple[int, int, int, int], biases: tuple[bool, bool], return_residual: bool, *placement: Any
    ) -> None:
        self.return_residual = return_residual
        self.fc1 = nn.Linear(sizes[0], sizes[1], biases[0], *placement)
        self.fc2 = nn.Linear(sizes[2], sizes[3], biases[1], *placement)

    def _through(self, x: Tensor, activation: Activation) -> Any:
        _count()
        out = self.fc2(activation(self.fc1(x)))
        return (out, x) if self.return_residual else out


class Mlp(_TwoLayers):
    def __init__(
        self,
        in_features: int,
        hidden_features: int | None = None,
        out_features: int | None = None,
        activation: Activation = F.gelu,
        bias1: bool = True,
        bias2: bool = True,
        return_residual: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        hidden = hidden_features or 4 * in_features
        sizes = in_features, hidden, hidden, out_features or in_features
        self._build(sizes, (bias1, bias2), return_residual, device, dtype)
        self.activation = activation

    def forward(self, x: Tensor) -> Any:
        return self._through(x, self.activation)


class GatedMlp(_TwoLayers):
    """The second half of the first layer's features gates the first half."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int | None = None,
        out_features: int | None = None,
        activation: Activation = F.sigmoid,
        bias1: bool = True,
        bias2: bool = True,
        multiple_of: int = 128,
        return_residual: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        hidden = hidden_features or 8 * in_features // 3
        hidden += -hidden % multiple_of
        sizes = in_features, 2 * hidden, hidden, out_features or in_features
        self._build(sizes, (bias1, bias2), return_residual, device, dtype)
        self.activation = activation

    def forward(self, x: Tensor) -> Any:
        return self._through(x, self._gated)

    def _gated(self, features: Tensor) -> Tensor:
        values, gates = features.chunk(2, -1)
        return values * self.activation(gates)


class FusedMLP(_TwoLayers):
    """`checkpoint_lvl` and `heuristic` choose only between CUDA's kernels."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int | None = None,
        out_features: int | None = None,
        bias1: bool = True,
        bias2: bool = True,
        activation: str = "gelu_approx",
        return_residual: bool = False,
        checkpoint_lvl: int = 0,
        heuristic: int | str = "auto",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if activation not in _FUSED_ACTIVATIONS:
            raise ValueError(f"activation must be one of {', '.join(_FUSED_ACTIVATIONS)}, not {activation!r}")
        hidden = hidden_features or 4 * in_features
        sizes = in_features, hidden, hidden, out_features or in_features
        self._build(sizes, (bias1, bias2), return_residual, device, dtype)
        self.activation, self.checkpoint_lvl, self.heuristic = activation, checkpoint_lvl, heuristic

    def forward(self, x: Tensor, process_group: Any = None) -> Any:
        refuse_sharding(process_group)
        return self._through(x, _FUSED_ACTIVATIONS[self.activation])


def _count() -> None:
    usage.count("flash_attn's fused dense layers", "torch operations")
