"""CPU versions of normalisation, convolution, sampling and matrix kernels."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.verification.checking.calls import Call
from torchport.verification.checking.cpu_versions.gradients import gradients

aten = torch.ops.aten
MAX_UNFOLDED = 2**24  # elements in the buffer into which the CPU unfolds a convolution's input


def _values(call: Call, names: str) -> list[Any]:
    return [call.get(name) for name in names.split()]


def batch_norm(call: Call) -> tuple[Tensor]:
    names = "input weight bias running_mean running_var training exponential_average_factor epsilon"
    return (aten.native_batch_norm(*_values(call, names))[0],)


def batch_norm_backward(call: Call) -> Any:
    """The batch's statistics are taken afresh: mps saves the variance where the CPU expects its inverse root."""
    is_native = "grad_out" in call.arguments
    upstream, eps = _values(call, "grad_out eps" if is_native else "grad_output epsilon")
    input, weight, mean, variance = _values(call, "input weight running_mean running_var")
    training = call.get("train") is not False and call.get("update") is not False
    saved = aten.native_batch_norm(input, weight, None, None, None, True, 0.0, eps)[1:] if training else (None, None)
    wanted = call.get("output_mask") or [True] * 3
    return aten.native_batch_norm_backward(upstream, input, weight, mean, variance, *saved, training, eps, wanted)


def rms_norm_backward(call: Call) -> Any:
    upstream, input, shape, weight = _values(call, "grad_out input normalized_shape weight")
    kept = input.dim() - len(shape)
    inverse_root = call.get("rstd").reshape(*input.shape[:kept], *[1] * len(shape))
    normed = input * inverse_root
    scaled = (upstream if weight is None else upstream * weight).to(normed.dtype)
    for_input = inverse_root * (scaled - normed * (scaled * normed).mean(list(range(kept, input.dim())), keepdim=True))
    for_weight = None if weight is None else (upstream * normed).reshape(-1, *shape).sum(0).to(weight.dtype)
    return for_input.to(input.dtype), for_weight


def log_sigmoid_backward(call: Call) -> Tensor:
    """Only the CPU fills the buffer that its own backward kernel reads."""
    return call.get("grad_output") * (-call.get("self")).sigmoid()


def _batches(call: Call, *names: str) -> list[Call]:
    input, weight = _values(call, "input weight")
    step = max(MAX_UNFOLDED // max(input.shape[1:].numel() * weight.shape[2:].numel(), 1), 1)
    starts = range(0, max(len(input), 1), step)
    return [call.replace(**{name: call.get(name)[start : start + step] for name in names}) for start in starts]


def convolution(call: Call) -> Tensor:
    parts = [part.run() for part in _batches(call, "input")]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def convolution_backward(call: Call) -> Any:
    first, *others = _batches(call, "input", "grad_output")
    for_input, *totals = first.run()
    for_inputs = [for_input]
    for part in others:
        for_input, *more = part.run()
        for_inputs.append(for_input)
        totals = [None if total is None else total + each for total, each in zip(totals, more, strict=True)]
    return torch.cat(for_inputs) if others and call.get("output_mask")[0] else for_inputs[0], *totals


def _sample(input: Tensor, grid: Tensor) -> Tensor:
    return torch.nn.functional.grid_sample(input, grid, align_corners=True)


def product_with_dtype(call: Call) -> Tensor:
    """`mm(a, b, out_dtype=...)` and its relatives."""
    dtype = call.get("out_dtype")
    widened = call.map(lambda _, tensor: tensor.to(torch.promote_types(tensor.dtype, dtype))).arguments
    del widened["out_dtype"]
    return getattr(aten, call.op.family).default(**widened).to(dtype)


CPU_VERSIONS = {
    "aten::cudnn_batch_norm": batch_norm,
    "aten::miopen_batch_norm": batch_norm,
    "aten::cudnn_batch_norm_backward": batch_norm_backward,
    "aten::miopen_batch_norm_backward": batch_norm_backward,
    "aten::native_batch_norm_backward": batch_norm_backward,
    "aten::batch_norm_backward": batch_norm_backward,
    "aten::_fused_rms_norm_backward": rms_norm_backward,
    "aten::log_sigmoid_backward": log_sigmoid_backward,
    "aten::convolution": convolution,
    "aten::convolution_backward": convolution_backward,
    "aten::cudnn_grid_sampler": lambda call: _sample(*_values(call, "self grid")),
    "aten::cudnn_grid_sampler_backward": lambda call: gradients(
        lambda *leaves: [_sample(*leaves)], _values(call, "self grid"), [call.get("grad_output")]
    ),
    **{f"aten::{name}.dtype": product_with_dtype for name in ("mm", "bmm", "addmm", "baddbmm")},
}
