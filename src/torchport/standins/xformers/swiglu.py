"""`xformers.ops.SwiGLU` as of 0.0.32, with the names and the order of initialisation of the real one's parameters."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from torchport.standins import usage

__all__ = ["SwiGLU", "SwiGLUEagerOp", "SwiGLUFusedOp", "SwiGLUOp", "SwiGLUPackedFusedOp", "swiglu"]


class SwiGLUOp:
    """A choice between CUDA's kernels, which all compute the same."""


SwiGLUEagerOp = SwiGLUFusedOp = SwiGLUPackedFusedOp = SwiGLUOp()


def swiglu(
    x: Tensor,
    w1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    b2: Tensor | None,
    w3: Tensor,
    b3: Tensor | None,
    *,
    op: SwiGLUOp | None = None,
) -> Tensor:
    usage.count("xformers.ops.SwiGLU", "torch operations")
    if w1.shape != w2.shape:
        raise ValueError(f"w1 and w2 must have the same shape, not {tuple(w1.shape)} and {tuple(w2.shape)}")
    return F.linear(F.silu(F.linear(x, w1, b1)) * F.linear(x, w2, b2), w3, b3)


class SwiGLU(nn.Module):
    """With packed weights, the first half of `w12` makes the gates."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int | None,
        out_features: int | None = None,
        bias: bool = True,
        *,
        _pack_weights: bool = True,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features or in_features
        self.hidden_features = hidden = hidden_features or in_features
        self.w12 = nn.Linear(in_features, 2 * hidden, bias) if _pack_weights else None
        if not _pack_weights:
            self.w1, self.w2 = nn.Linear(in_features, hidden, bias), nn.Linear(in_features, hidden, bias)
        self.w3 = nn.Linear(hidden, self.out_features, bias)
        self.op: SwiGLUOp | None = None

    def forward(self, x: Tensor) -> Tensor:
        """Like the real one, it uses its layers' parameters without calling the layers."""
        w1: Tensor
        w2: Tensor
        b1: Tensor | None
        b2: Tensor | None
        if self.w12 is None:
            w1, b1, w2, b2 = self.w1.weight, self.w1.bias, self.w2.weight, self.w2.bias
        else:
            w1, w2 = self.w12.weight.chunk(2)
            b1, b2 = (None, None) if self.w12.bias is None else self.w12.bias.chunk(2)
        return swiglu(x, w1, b1, w2, b2, self.w3.weight, self.w3.bias)
