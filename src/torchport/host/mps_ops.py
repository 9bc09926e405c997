"""CPU versions of the ops that only `mps` runs: the same schema and meaning, on CPU tensors.

An output that is a kernel's private workspace has no meaning on the host. A CPU version returns None in its
place, as it does for a gradient that was not asked for, and reads no workspace that it is given.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torchport.compat.private_names import (
    DispatchKey,
    _dispatch_tls_local_exclude_set,
    _dispatch_tls_local_include_set,
    _ForceDispatchKeyGuard,
)
from torchport.compat.schemas import Op
from torchport.core.errors import not_portable

aten = torch.ops.aten
Sizes = Sequence[int]
Gradients = tuple[Tensor | None, ...]


def linear_backward(input: Tensor, grad: Tensor, weight: Tensor, wanted: Sequence[bool]) -> Gradients:
    matrix = weight if weight.dim() == 2 else weight.unsqueeze(0)
    rows = input.shape[:-1].numel()
    grads = grad.reshape(rows, matrix.shape[0])
    return (
        (grads @ matrix.conj()).reshape(input.shape) if wanted[0] else None,
        (grads.mT @ input.reshape(rows, matrix.shape[1]).conj()).reshape(weight.shape) if wanted[1] else None,
        grads.sum(0).reshape(weight.shape[:-1]) if wanted[2] else None,
    )


def max_pool2d_backward(
    grad: Tensor,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    ceil_mode: bool = False,
) -> Tensor:
    window = kernel_size, stride, padding, dilation, ceil_mode
    return aten.max_pool2d_with_indices_backward(grad, input, *window, aten.max_pool2d_with_indices(input, *window)[1])


def convolution(
    input: Tensor, weight: Tensor, bias: Tensor | None, padding: Sizes, stride: Sizes, dilation: Sizes, groups: int
) -> Tensor:
    return aten.convolution(input, weight, bias, stride, padding, dilation, False, [0] * len(padding), groups)


def convolution_backward(
    input: Tensor,
    grad: Tensor,
    weight: Tensor,
    padding: Sizes,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> Gradients:
    geometry = stride, padding, dilation, False, [0] * len(padding), groups
    return _only(wanted, aten.convolution_backward(grad, input, weight, weight.shape[:1], *geometry, wanted))


def convolution_transpose(
    input: Tensor, weight: Tensor, padding: Sizes, output_padding: Sizes, stride: Sizes, dilation: Sizes, groups: int
) -> Tensor:
    return aten.convolution(input, weight, None, stride, padding, dilation, True, output_padding, groups)


def convolution_transpose_backward(
    input: Tensor,
    grad: Tensor,
    weight: Tensor,
    padding: Sizes,
    output_padding: Sizes,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> Gradients:
    geometry = stride, padding, dilation, True, output_padding, groups
    return _only(wanted, aten.convolution_backward(grad, input, weight, None, *geometry, [*wanted, False])[:2])


def _only(wanted: Sequence[bool], grads: Sequence[Tensor | None]) -> Gradients:
    return tuple(grad if keep else None for keep, grad in zip(wanted, grads, strict=True))


def rms_norm(input: Tensor, shape: Sizes, weight: Tensor | None, eps: float | None) -> tuple[Tensor, None]:
    return aten.rms_norm(input, shape, weight, eps), None


def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *options: Any, **named: Any
) -> tuple[Tensor, None]:
    if mask is not None and mask.dtype == torch.bool:  # the host's op would add it as 0 and 1
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, float("-inf"))
    named["enable_gqa"] = query.dim() > 2 and key.dim() > 2 and key.shape[-3] not in (1, query.shape[-3])
    return aten._scaled_dot_product_attention_math(query, key, value, mask, *options, **named)[0], None


def efficient_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, _keeps_totals: bool, *options: Any, **named: Any
) -> Gradients:
    return attention(query, key, value, bias, *options, **named)[0], None, None, None


def efficient_attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    _output: Tensor,
    _totals: Tensor | None,
    _seed: Tensor | None,
    _offset: Tensor | None,
    dropout: float,
    wanted: Sequence[bool],
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Gradients:
    if dropout:
        raise not_portable("the host cannot repeat attention's dropout mask", "Use SDPBackend.MATH for this call.")
    with _recording():
        given = (each for each in (query, key, value, bias) if each is not None)
        leaves = [tensor.detach().clone().requires_grad_() for tensor in given]
        output, _ = attention(*leaves, is_causal=is_causal, scale=scale)
        return _only(wanted, [*torch.autograd.grad(output, leaves, grad), None][:4])


def lstm(input: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor], *options: Any) -> Gradients:
    return *aten.lstm.input(input, state, weights, *options), None, None, None


def lstm_backward(
    grad_output: Tensor | None,
    grad_hidden: Tensor | None,
    grad_cell: Tensor | None,
    _gates: Tensor | None,
    _cells: Tensor | None,
    input: Tensor,
    _layer_outputs: Tensor | None,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    *options: Any,
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    has_biases, layers, dropout, train, bidirectional, batch_first = options
    if dropout and train and layers > 1:
        raise not_portable(
            "the host cannot repeat the dropout masks of an LSTM's forward pass",
            "Stack single-layer LSTMs with nn.Dropout between them.",
        )
    with _recording():
        leaves = [tensor.detach().clone().requires_grad_() for tensor in (input, *state, *weights)]
        outputs = aten.lstm.input(
            leaves[0], leaves[1:3], leaves[3:], has_biases, layers, 0.0, True, bidirectional, batch_first
        )
        given = zip(outputs, (grad_output, grad_hidden, grad_cell), strict=True)
        seeds = [torch.zeros_like(output) if grad is None else grad for output, grad in given]
        grads = torch.autograd.grad(outputs, leaves, seeds)
    return grads[0], list(grads[1:3]), list(grads[3:])


@contextlib.contextmanager
def _recording() -> Iterator[None]:
    """Switch autograd on, also inside a dispatch handler, where its keys are excluded."""
    keys, excluded = DispatchKey, _dispatch_tls_local_exclude_set()
    for key in (keys.AutogradFunctionality, keys.AutogradOther, keys.ADInplaceOrView):
        excluded = excluded.remove(key)
    with _ForceDispatchKeyGuard(_dispatch_tls_local_include_set(), excluded), torch.enable_grad():
        yield


_CPU_VERSIONS: dict[str, Callable[..., Any]] = {
    "aten::linear": aten.linear.default,
    "aten::linear_backward": linear_backward,
    "aten::max_pool2d": aten.max_pool2d.default,
    "aten::max_pool2d_backward": max_pool2d_backward,
    "aten::_fused_rms_norm": rms_norm,
    "aten::_lstm_mps": lstm,
    "aten::lstm_mps_backward": lstm_backward,
    "aten::_mps_convolution": convolution,
    "aten::mps_convolution_backward": convolution_backward,
    "aten::_mps_convolution_transpose": convolution_transpose,
    "aten::mps_convolution_transpose_backward": convolution_transpose_backward,
    "aten::_scaled_dot_product_attention_math_for_mps": attention,
    # From torch 2.16 on.
    "aten::_scaled_dot_product_efficient_attention": efficient_attention,
    "aten::_scaled_dot_product_efficient_attention_backward": efficient_attention_backward,
}


def cpu_version(op: Op) -> Callable[..., Any] | None:
    """What to call in the place of `op`, with the arguments of a dispatch handler; None if the CPU runs it itself."""
    return _CPU_VERSIONS.get(op.name())
