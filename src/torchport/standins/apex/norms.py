"""`apex.normalization`. Like apex's kernels, these compute in float32 whatever the dtypes of input and weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchport.standins import usage
from torchport.standins.pickled_names import pickle_classes_as

__all__ = [
    "FusedLayerNorm",
    "FusedRMSNorm",
    "MixedFusedLayerNorm",
    "MixedFusedRMSNorm",
    "fused_layer_norm",
    "fused_layer_norm_affine",
    "fused_rms_norm",
    "fused_rms_norm_affine",
]

Shape = Sequence[int]


def _normalize(function: Any, x: Tensor, shape: Shape, eps: float, *weights: Tensor | None) -> Tensor:
    usage.count("apex.normalization", "torch's layer_norm and rms_norm")
    wide = torch.promote_types(x.dtype, torch.float32)
    out = function(x.to(wide), tuple(shape), *(None if each is None else each.to(wide) for each in weights), eps=eps)
    return out.to(x.dtype)


def fused_layer_norm_affine(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    normalized_shape: Shape,
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return _normalize(F.layer_norm, input, normalized_shape, eps, weight, bias)


def fused_layer_norm(
    input: Tensor, normalized_shape: Shape, eps: float = 1e-6, memory_efficient: bool = False
) -> Tensor:
    return _normalize(F.layer_norm, input, normalized_shape, eps)


def fused_rms_norm_affine(
    input: Tensor, weight: Tensor | None, normalized_shape: Shape, eps: float = 1e-6, memory_efficient: bool = False
) -> Tensor:
    return _normalize(F.rms_norm, input, normalized_shape, eps, weight)


def fused_rms_norm(input: Tensor, normalized_shape: Shape, eps: float = 1e-6, memory_efficient: bool = False) -> Tensor:
    return _normalize(F.rms_norm, input, normalized_shape, eps)


class _Norm(nn.Module):
    """Not a subclass of torch's norms, as apex's are not: programs pick weights to decay by `isinstance`."""

    _starts: dict[str, float]
    weight: nn.Parameter
    bias: nn.Parameter

    def __init__(
        self,
        normalized_shape: int | Shape,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__()
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self.normalized_shape = torch.Size(shape)
        self.eps, self.elementwise_affine, self.memory_efficient = eps, elementwise_affine, memory_efficient
        for name in self._starts:
            self.register_parameter(name, nn.Parameter(torch.empty(*shape)) if elementwise_affine else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name, value in self._starts.items() if self.elementwise_affine else ():
            nn.init.constant_(getattr(self, name), value)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class FusedLayerNorm(_Norm):
    _starts = {"weight": 1.0, "bias": 0.0}

    def forward(self, input: Tensor) -> Tensor:
        return fused_layer_norm_affine(input, self.weight, self.bias, self.normalized_shape, self.eps)


class FusedRMSNorm(_Norm):
    _starts = {"weight": 1.0}

    def forward(self, input: Tensor) -> Tensor:
        return fused_rms_norm_affine(input, self.weight, self.normalized_shape, self.eps)


class _Mixed(_Norm):
    """The result has the weight's dtype."""

    def __init__(
        self, normalized_shape: int | Shape, eps: float = 1e-5, *, memory_efficient: bool = False, **kwargs: Any
    ) -> None:
        if not kwargs.pop("elementwise_affine", True):
            raise RuntimeError(f"{type(self).__name__} does not support elementwise_affine=False.")
        super().__init__(normalized_shape, eps, True, memory_efficient, **kwargs)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.to(torch.promote_types(input.dtype, self.weight.dtype))).to(self.weight.dtype)


class MixedFusedLayerNorm(_Mixed, FusedLayerNorm):
    pass


class MixedFusedRMSNorm(_Mixed, FusedRMSNorm):
    pass


pickle_classes_as(__name__, "torchport.standins.apex_norms")
