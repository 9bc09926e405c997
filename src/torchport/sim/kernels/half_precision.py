"""Ops that a Mac computes in half precision and the CPU does not. OpInfo's dtypes for mps say which."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.sim.rules import Call, rule

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
_OUTPUTS = ("out", "grad_input")
_SPECIAL = """
    bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1
    scaled_modified_bessel_k0 scaled_modified_bessel_k1 spherical_bessel_j0 erfcx zeta
    airy_ai hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p
    chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v chebyshev_polynomial_w
    shifted_chebyshev_polynomial_t shifted_chebyshev_polynomial_u
    shifted_chebyshev_polynomial_v shifted_chebyshev_polynomial_w
"""
_OTHERS = """
    _cdist_forward _cdist_backward avg_pool3d avg_pool3d_backward linalg_householder_product
    _upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa _upsample_bicubic2d_aa_backward
"""


def _overloads(names: list[str]) -> str:
    return " ".join(f"{name} {name}.out {name}.grad_input" for name in names)


def _in_float32(call: Call) -> Any:
    tensors = {name: value for name, value in call.arguments.items() if isinstance(value, Tensor)}
    narrow = {name: tensor for name, tensor in tensors.items() if tensor.dtype in _WIDER}
    result = call.proceed(**{name: tensor.to(_WIDER[tensor.dtype]) for name, tensor in narrow.items()})
    for name in _OUTPUTS:
        if name in tensors:
            return tensors[name].resize_(result.shape).copy_(result) if name in narrow else result
    if any(tensor.dim() and tensor.dtype in _WIDER.values() for tensor in tensors.values()):
        return result  # promoted by another operand
    is_bfloat16 = any(tensor.dtype == torch.bfloat16 for tensor in narrow.values())
    return result.to(torch.complex32 if result.is_complex() else torch.bfloat16 if is_bfloat16 else torch.float16)


def _in_float32_if_narrow(call: Call) -> Any:
    """Another rule for the same op may bring calls of any dtype here."""
    is_narrow = any(isinstance(value, Tensor) and value.dtype in _WIDER for value in call.arguments.values())
    return _in_float32(call) if is_narrow else call.proceed()


real_ops = rule(
    _overloads([*_OTHERS.split(), *(f"special_{name}" for name in _SPECIAL.split())]),
    dtypes=[torch.float16, torch.bfloat16],
)(_in_float32_if_narrow)
complex_ops = rule(
    _overloads(["_fft_r2c", "_fft_c2r", "_fft_c2c", "polar"]),
    dtypes=[torch.float16, torch.complex32],
)(_in_float32_if_narrow)
