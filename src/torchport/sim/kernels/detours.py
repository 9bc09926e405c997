"""The branches of torch's composite ops that lead to ops only mps has. Other builds leave them out.

Unlike rules, these get device tensors, and whoever watches the dispatcher sees what they call.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from torchport.compat.private_attributes import run_kernel, schema_of
from torchport.compat.private_names import DispatchKey
from torchport.sim.kernels.attention import additive_mask, share_heads
from torchport.sim.library import PYTHON_KERNELS
from torchport.sim.mac_errors import mac_error
from torchport.sim.machine import Machine

aten = torch.ops.aten


def install_detours(machine: Machine, library: torch.library.Library) -> None:
    for name, function in {
        "lstm.input": _lstm,
        "rms_norm": _rms_norm,
        "scaled_dot_product_attention": functools.partial(_attention, machine),
    }.items():
        packet, _, overload = name.partition(".")
        library.impl(name, function, PYTHON_KERNELS)
        machine.native.sim_detour(f"aten::{packet}".encode(), overload.encode())
    # Where a Mac's `convolution` picks its own kernels, other builds call these two.
    library.impl("convolution_overrideable", _convolution, "MPS")
    library.impl("convolution_backward_overrideable", _convolution_backward, "MPS")
    library.impl("_copy_from", lambda source, target, non_blocking=False: target.copy_(source), "MPS")
    library.impl("_copy_from_and_resize", lambda source, target: target.resize_(source.shape).copy_(source), "MPS")


def _needs_grad(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def _lstm(*args: Any) -> Any:
    return aten._lstm_mps.default(*args)[:3]


def _host_stand_in(tensor: Tensor) -> Tensor:
    return tensor.new_empty([], device="cpu").expand(tensor.shape)


def _rms_norm(input: Tensor, shape: list[int], weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    if not shape or list(input.shape[-len(shape) :]) != shape or (weight is not None and list(weight.shape) != shape):
        # The composite that is bypassed has the words for this.
        aten.rms_norm.default(_host_stand_in(input), shape, None if weight is None else _host_stand_in(weight))
    is_fused = weight is not None and input.is_floating_point() and weight.dtype == input.dtype
    if is_fused and not _needs_grad(input, weight):
        return aten._fused_rms_norm.default(input.contiguous(), shape, weight, eps)[0]
    return run_kernel(
        aten._fused_rms_norm.default, DispatchKey.CompositeImplicitAutograd, (input, shape, weight, eps), {}
    )[0]


def _check_attention_inputs(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> None:
    """The checks of the composite that is bypassed."""
    for what, is_fine, describe in (
        ("have the same dtype", query.dtype == key.dtype == value.dtype, "dtype"),
        ("have the same device type", key.is_mps and value.is_mps, "device"),
        ("all be  at least 2 dimensional", min(query.ndim, key.ndim, value.ndim) >= 2, "ndim"),
    ):
        if not is_fine:
            tensors = {"query": query, "key": key, "value": value}
            found = " ".join(f"{name}.{describe}: {getattr(tensor, describe)}" for name, tensor in tensors.items())
            raise RuntimeError(f"Expected query, key, and value to {what}, but got {found} instead.")
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, query.dtype):
        raise RuntimeError(
            "Expected attn_mask dtype to be bool or float or to match query dtype, "
            f"but got attn_mask.dtype: {mask.dtype} and  query.dtype: {query.dtype} instead."
        )


def _attention(
    machine: Machine,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    _check_attention_inputs(query, key, value, mask)
    mask = additive_mask(mask, query.dtype)
    refuses_dropout = (2, 13) <= machine.profile.torch < (2, 16)
    if _needs_grad(query, key, value, mask) or (dropout > 0 and not refuses_dropout):
        composite = aten._scaled_dot_product_attention_math.default
        return composite(query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=enable_gqa)[0]
    fused = aten._scaled_dot_product_attention_math_for_mps.default
    if schema_of(fused).arguments[-1].name == "enable_gqa":
        return fused(query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=enable_gqa)[0]
    if enable_gqa and machine.profile.torch >= (2, 7):
        key, value = share_heads(query, key), share_heads(query, value)
    return fused(query, key, value, mask, dropout, is_causal, scale=scale)[0]


def _type_name(tensor: Tensor) -> str:
    name = tensor.type()
    return f"MPS{name.removeprefix('torch.mps.').removesuffix('Tensor')}Type" if tensor.is_mps else name


def _convolution(input: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = geometry
    for name, other in (("weight", weight), ("bias", bias)):
        if other is not None and (other.dtype != input.dtype or other.is_mps != input.is_mps):
            error = mac_error("mixed_devices_conv_type", input_type=_type_name(input), weight_type=_type_name(other))
            raise RuntimeError(str(error).replace("weight", name))
    if not transposed:
        return aten._mps_convolution.default(input, weight, bias, padding, stride, dilation, groups)
    output = aten._mps_convolution_transpose.default(input, weight, padding, output_padding, stride, dilation, groups)
    return output if bias is None else output.add_(bias.view(-1, *[1] * (input.dim() - 2)))


def _convolution_backward(grad: Tensor, input: Tensor, weight: Tensor, *geometry: Any) -> Any:
    stride, padding, dilation, transposed, output_padding, groups, wanted = geometry
    if not transposed:
        return aten.mps_convolution_backward.default(input, grad, weight, padding, stride, dilation, groups, wanted)
    backward = aten.mps_convolution_transpose_backward.default
    return *backward(input, grad, weight, padding, output_padding, stride, dilation, groups, wanted[:2]), None
