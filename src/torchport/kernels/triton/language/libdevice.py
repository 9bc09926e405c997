"""CUDA's math library, as `triton.language.extra.libdevice`. Functions with a directed rounding are left out."""

from __future__ import annotations

import math as python_math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchport.kernels.triton.engine import dtypes
from torchport.kernels.triton.engine.block import Block
from torchport.kernels.triton.engine.casts import as_block, bitcast, cast
from torchport.kernels.triton.language import elementwise, math
from torchport.kernels.triton.language.math import of_floats


def _round(x: torch.Tensor) -> torch.Tensor:
    """Halves go away from zero."""
    whole = x.trunc()
    return torch.where((x - whole).abs() >= 0.5, whole + x.sign(), whole)


def _cbrt(x: torch.Tensor) -> torch.Tensor:
    return x.abs().pow(1 / 3).copysign(x)


def _gamma(x: torch.Tensor) -> torch.Tensor:
    size = x.lgamma().exp()
    signed = torch.where((x < 0) & (x.floor() % 2 != 0), -size, size)
    return torch.where(x == 0, 1 / x, signed.masked_fill((x < 0) & (x == x.floor()), python_math.nan))


def _of_half_turns(function: Any, zero_at: float) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda x: function(x.fmod(2) * python_math.pi).masked_fill(x.abs().frac() == zero_at, 0)


def _remainder(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """The quotient is rounded to the nearest even integer."""
    size, rest = y.abs(), x.abs().fmod(2 * y.abs())
    rest = torch.where(2 * rest > size, torch.where(2 * (rest - size) >= size, rest - 2 * size, rest - size), rest)
    return torch.where(x.signbit(), -rest, rest)


def _with_limit(function: Any, limit: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    """torch's Bessel functions give NaN at infinity."""
    return lambda x: torch.where(x.isinf(), limit(x), function(x))


def _mulhi(x: Any, y: Any) -> Block:
    high = math.umulhi(x, y)
    if high.dtype.is_int_unsigned():
        return high
    return high - elementwise.where(x < 0, y, 0) - elementwise.where(y < 0, x, 0)


def _norm(*xs: torch.Tensor) -> torch.Tensor:
    return xs[0] if len(xs) == 1 else torch.hypot(xs[0], _norm(*xs[1:]))


def _scaled(x: Any, exponent: Any) -> Block:
    """x times 2 to the exponent, in three steps so that no factor overflows."""
    x, exponent = as_block(x), elementwise.clamp(exponent, -3000, 3000)
    if x.dtype is not dtypes.float64:
        exponent = elementwise.clamp(exponent, -375, 375)
    third = math.exp2(cast(exponent // 3, x.dtype))
    return x * third * third * math.exp2(cast(exponent - exponent // 3 * 2, x.dtype))


def _ilogb(x: Any) -> Block:
    return elementwise.where(x != x, dtypes.int32.lowest, cast(FUNCTIONS["logb"](x), dtypes.int32))


def _of_bits(count: Callable[[int, int], int], keeps_type: bool = False) -> Callable[[Any], Block]:
    """From a function of an unsigned integer and its width."""

    def of_block(x: Any) -> Block:
        x = as_block(x)
        width = x.dtype.primitive_bitwidth
        distinct, inverse = np.unique(x.array(), return_inverse=True)
        answers = np.array([count(each % 2**width, width) for each in distinct.tolist()], np.uint64).view(np.int64)
        result = Block(answers[inverse].reshape(x.array().shape), dtypes.int64, x.shape)
        return cast(result, x.dtype if keeps_type else dtypes.int32)

    return of_block


def _rounded_to(dtype: dtypes.dtype, rounding: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Any], Block]:
    signed = dtypes.dtype(dtype.name.removeprefix("u"))  # Triton declares the unsigned results as signed
    return lambda x: cast(cast(of_floats(rounding)(x), dtype), signed)


def _converting(convert: Callable[[Block, dtypes.dtype], Block], dtype: dtypes.dtype) -> Callable[[Any], Block]:
    return lambda x: convert(as_block(x), dtype)


_SAME_IN_TORCH = """acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor
fmod hypot lgamma log log10 log1p log2 nextafter pow rsqrt sin sinh sqrt tan tanh trunc"""
_OF_FLOATS: dict[str, Any] = {
    **{name: getattr(torch, name) for name in _SAME_IN_TORCH.split()},
    **dict.fromkeys(("rint", "nearbyint"), torch.round),
    **{
        name: _with_limit(getattr(torch.special, f"bessel_{name}"), torch.zeros_like)
        for name in ("j0", "j1", "y0", "y1")
    },
    "cbrt": _cbrt,
    "cospi": _of_half_turns(torch.cos, 0.5),
    "cyl_bessel_i0": _with_limit(torch.special.i0, torch.abs),
    "cyl_bessel_i1": _with_limit(torch.special.i1, torch.positive),
    "erfcinv": lambda x: torch.special.ndtri(x / 2) * -(0.5**0.5),
    "erfcx": torch.special.erfcx,
    "exp10": lambda x: torch.pow(10.0, x),
    "fdim": lambda x, y: (x - y).masked_fill(x <= y, 0),
    "logb": lambda x: torch.where(x.isfinite() & (x != 0), x.frexp().exponent - 1, x.abs().log2()),
    "norm3d": _norm,
    "norm4d": _norm,
    "normcdf": lambda x: torch.erfc(x * -(0.5**0.5)) / 2,
    "normcdfinv": torch.special.ndtri,
    "rcbrt": lambda x: 1 / _cbrt(x),
    "rcp_rn": torch.reciprocal,
    "remainder": _remainder,
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *xs: 1 / _norm(*xs)),
    "round": _round,
    "rsqrt_rn": torch.rsqrt,
    "saturatef": lambda x: x.nan_to_num(0.0).clamp(0, 1),
    "sinpi": _of_half_turns(torch.sin, 0.0),
    "sqrt_rn": torch.sqrt,
    "tgamma": _gamma,
}
_FAST = "cos exp exp10 log log10 log2 pow sin tan tanh"
_TESTS = {"isnan": torch.isnan, "isinf": torch.isinf, "finitef": torch.isfinite, "isfinited": torch.isfinite}
_ROUNDINGS = {"rn": torch.round, "rz": torch.trunc, "rd": torch.floor, "ru": torch.ceil}
_INTEGERS = {"int": dtypes.int32, "uint": dtypes.uint32, "ll": dtypes.int64, "ull": dtypes.uint64}
_FLOATS = {"float": dtypes.float32, "double": dtypes.float64}

FUNCTIONS: dict[str, Callable[..., Block]] = {
    **{name: of_floats(function) for name, function in _OF_FLOATS.items()},
    **{name: of_floats(function, dtypes.int1) for name, function in _TESTS.items()},
    **{
        f"fast_{name}f": of_floats(_OF_FLOATS[name])
        for name in ["cos", "exp", "exp10", "log", "log10", "log2", "pow", "sin", "tan", "tanh"]
    },
    **{
        f"{source}2{target}_{mode}": _rounded_to(dtype, rounding)
        for source in _FLOATS
        for target, dtype in _INTEGERS.items()
        for mode, rounding in _ROUNDINGS.items()
    },
    **{
        f"{source}2{target}_rn": _converting(cast, dtype)
        for source in (*_INTEGERS, "double")
        for target, dtype in _FLOATS.items()
        if source != target
    },
    **dict.fromkeys(("int_as_float", "uint_as_float"), _converting(bitcast, dtypes.float32)),
    **dict.fromkeys(("div_rn", "fast_dividef"), math.div_rn),
    **dict.fromkeys(("fma", "fma_rn"), math.fma),
    **dict.fromkeys(("ldexp", "scalbn"), _scaled),
    "abs": math.abs,
    "add_rn": elementwise.add,
    "brev": _of_bits(lambda bits, width: int(f"{bits:0{width}b}"[::-1], 2), keeps_type=True),
    "clz": _of_bits(lambda bits, width: width - bits.bit_length()),
    "double_as_longlong": _converting(bitcast, dtypes.int64),
    "ffs": _of_bits(lambda bits, width: (bits & -bits).bit_length()),
    "float_as_int": _converting(bitcast, dtypes.int32),
    "float_as_uint": _converting(bitcast, dtypes.int32),
    "ilogb": _ilogb,
    "llrint": _rounded_to(dtypes.int64, torch.round),
    "llround": _rounded_to(dtypes.int64, _round),
    "longlong_as_double": _converting(bitcast, dtypes.float64),
    "mul_rn": elementwise.mul,
    "mulhi": _mulhi,
    "popc": _of_bits(lambda bits, width: bits.bit_count()),
    "signbit": lambda x: cast(of_floats(torch.signbit, dtypes.int1)(x), dtypes.int32),
    "sub_rn": elementwise.sub,
}
globals().update(FUNCTIONS)
__all__ = list(FUNCTIONS)
