"""The convolution and pooling ops that only mps has."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.sim.rules import Call, rule

aten = torch.ops.aten


def _geometry(call: Call) -> tuple[Any, ...]:
    is_transposed = "output_padding" in call.arguments
    output_padding = call.output_padding if is_transposed else [0] * len(call.stride)
    return call.stride, call.padding, call.dilation, is_transposed, output_padding, call.groups


@rule("_mps_convolution _mps_convolution_transpose")
def convolution(call: Call) -> Tensor:
    return aten.convolution.default(call.self, call.weight, call.arguments.get("bias"), *_geometry(call))


@rule("mps_convolution_backward mps_convolution_transpose_backward")
def convolution_backward(call: Call) -> tuple[Tensor | None, ...]:
    wanted = call.output_mask
    grads = aten.convolution_backward.default(
        call.grad_output, call.self, call.weight, [call.grad_output.size(1)], *_geometry(call), [*wanted, False][:3]
    )
    return tuple(grad if is_wanted else None for grad, is_wanted in zip(grads, wanted, strict=False))


@rule("max_pool2d_backward")
def max_pool2d_backward(call: Call) -> Tensor:
    window = call.kernel_size, call.stride, call.padding, call.dilation, call.ceil_mode
    _, indices = aten.max_pool2d_with_indices.default(call.self, *window)
    return aten.max_pool2d_with_indices_backward.default(call.grad_output, call.self, *window, indices)
