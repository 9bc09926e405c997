"""What a Mac's kernels refuse although the op exists."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from torchport.sim.kernels.attention import ATTENTION
from torchport.sim.kernels.efficient_attention import EFFICIENT_ATTENTION
from torchport.sim.mac_errors import mac_error
from torchport.sim.rules import Call, rule

INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_LARGEST_CONVOLUTION_SIDE = 1 << 16
_NEAREST, _BICUBIC, _BORDER = 1, 2, 1


def _family(call: Call) -> str:
    return call.chain.name.partition(".")[0]


@rule(
    "_adaptive_avg_pool2d adaptive_avg_pool2d.out _adaptive_avg_pool2d_backward", when=lambda mac: mac.torch < (2, 16)
)
def adaptive_pooling_needs_divisible_sizes(call: Call) -> Any:
    before = call.self.shape[-2:]
    after = call.output_size if "output_size" in call.arguments else call.grad_output.shape[-2:]
    if len(before) == len(after) == 2 and all(before) and all(after):
        sides = list(zip(before, after, strict=True))
        if all(old >= new for old, new in sides):
            if any(old % new for old, new in sides):
                raise mac_error("adaptive_pool_input_divisible")
        elif any(old > new for old, new in sides):
            raise mac_error("adaptive_pool_mixed")
        elif any(new % old for old, new in sides):
            raise mac_error("adaptive_pool_output_divisible")
    return call.proceed()


@rule("_mps_convolution", when=lambda mac: mac.torch >= (2, 6) and mac.macos < (15, 1))
def convolution_size(call: Call) -> Any:
    output = call.proceed()
    if max(output.shape) > _LARGEST_CONVOLUTION_SIDE:
        raise mac_error("conv_65536")
    return output


@rule("_mps_convolution_transpose")
def transposed_convolution_in_3d(call: Call) -> Any:
    if call.self.dim() == 5 and call.profile.torch < (2, 9):
        raise mac_error("conv_transpose3d")
    if call.self.dim() == 5 and call.self.dtype in (torch.float16, torch.bfloat16):
        raise mac_error("conv_transpose3d_half")
    return call.proceed()


@rule(f"{ATTENTION} {EFFICIENT_ATTENTION} {EFFICIENT_ATTENTION}_backward", when=lambda mac: mac.torch >= (2, 13))
def attention_dropout(call: Call) -> Any:
    if call.dropout_p > 0:
        raise mac_error("sdpa_dropout")
    return call.proceed()


@rule("_lstm_mps")
def lstm_projections(call: Call) -> Any:
    hidden, state = call.hx
    if hidden.size(2) != state.size(2):
        raise mac_error("lstm_projections")
    return call.proceed()


@rule("_lstm_mps", when=lambda mac: mac.torch >= (2, 16))
def lstm_dtypes(call: Call) -> Any:
    if not call.input.is_floating_point():
        raise mac_error("lstm_dtype", dtype=call.input.type().removeprefix("torch.").removesuffix("Tensor"))
    return call.proceed()


@rule("logspace.out", dtypes=INTEGERS)
def integer_logspace(call: Call) -> Any:
    if call.out.dtype in INTEGERS:
        raise mac_error("logspace_integer")
    return call.proceed()


@rule("linear", dtypes=INTEGERS)
def integer_linear(call: Call) -> Any:
    for operand, suffix in ((call.input, ""), (call.weight, "_weights"), (call.bias, "_bias")):
        if operand is not None and operand.dtype in INTEGERS:
            raise mac_error(f"linear_non_float{suffix}")
    return call.proceed()


@rule("mm mm.out bmm bmm.out", dtypes=INTEGERS, when=lambda mac: mac.torch < (2, 9))
def integer_matrix_product(call: Call) -> Any:
    if call.self.dtype in INTEGERS:
        raise mac_error(f"{_family(call)}_non_float")
    return call.proceed()


@rule("dot", dtypes=[torch.int64], when=lambda mac: mac.torch < (2, 9))
def int64_dot(call: Call) -> Any:
    if call.self.dtype == torch.int64:
        raise mac_error("int64_dot")
    return call.proceed()


@rule(
    "sum.dim_IntList sum.IntList_out max min max.dim min.dim amax amin argmax argmin median cumsum sort.stable",
    dtypes=[torch.int64],
    when=lambda mac: mac.macos < (13, 3),
)
def int64_is_narrowed(call: Call) -> Any:
    if call.self.dtype != torch.int64:
        return call.proceed()
    if (key := ("int64_downcast", _family(call))) not in call.history:
        call.history[key] = True
        warnings.warn(mac_error("int64_downcast", op=_family(call)), stacklevel=1)  # type: ignore[call-overload]
    return call.proceed(self=call.self.int().long())


@rule("index_reduce index_reduce_ index_reduce.out", when=lambda mac: mac.torch >= (2, 13))
def int64_index_reduce(call: Call) -> Any:
    if call.self.dtype == torch.int64:
        raise mac_error("int64_index_reduce")
    return call.proceed()


@rule(
    "scatter_reduce.two scatter_reduce_.two scatter_reduce.two_out",
    when=lambda mac: mac.torch >= (2, 13) and mac.macos < (15, 0),
)
def int64_scatter_extremes(call: Call) -> Any:
    if call.self.dtype == torch.int64 and call.reduce in ("amin", "amax"):
        raise mac_error("int64_scatter_reduce")
    return call.proceed()


@rule("grid_sampler_2d", when=lambda mac: mac.torch < (2, 11))
def grid_sample_modes(call: Call) -> Any:
    if call.interpolation_mode == _BICUBIC:
        raise mac_error("grid_sample_bicubic")
    if call.padding_mode == _BORDER:
        raise mac_error("grid_sample_border")
    return call.proceed()


@rule("grid_sampler_3d", when=lambda mac: mac.torch < (2, 13) and "grid-sample-3d" in mac.hazards)
def nearest_grid_sample_in_3d(call: Call) -> Any:
    if call.interpolation_mode == _NEAREST:
        raise mac_error("grid_sample_3d_nearest")
    return call.proceed()


@rule("grid_sampler_3d")
def bicubic_grid_sample_in_3d(call: Call) -> Any:
    if call.interpolation_mode == _BICUBIC:
        raise mac_error("grid_sample_3d_bicubic")
    return call.proceed()


@rule("_fft_r2c _fft_r2c.out _fft_c2r _fft_c2r.out _fft_c2c _fft_c2c.out")
def fourier_transforms(call: Call) -> Any:
    if call.profile.macos < (14, 0):
        raise mac_error("fft_macos")
    if (2, 14) <= call.profile.torch < (2, 16) and len(call.dim) > 4:
        raise mac_error("fft_dims", n=len(call.dim))
    return call.proceed()


@rule("linalg_matrix_exp", when=lambda mac: mac.macos < (15, 0))
def matrix_exponential(call: Call) -> Any:
    raise mac_error("matrix_exp_macos")
